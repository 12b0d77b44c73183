"""Starting Python processes by forking one that has imported Reins, which saves most of a second.

`multiprocessing` has such a server too, but its children end with `os._exit`. These shut down as
any interpreter does, which is part of what the tests watch.
"""

import atexit
import gc
import importlib
import json
import os
import runpy
import subprocess
import sys
import threading
from functools import cache
from pathlib import Path
from typing import Any

PRELOADED = ("psycopg", "reins")

_lock = threading.Lock()


def launch(arguments: list[str], folder: Path, log: Path, variables: dict[str, str]) -> int:
    """Start the like of `python *arguments`, with its output in `log`, and return its id."""
    # Only a new interpreter reads its own options and variables.
    is_fresh = arguments[0] not in ("-c", "-m") or any(
        name.startswith("PYTHON") for name in variables
    )
    return _ask("launch", arguments, str(folder), str(log), os.environ | variables, is_fresh)


def wait_status(pid: int, options: int) -> int | None:
    """What `os.waitpid` gives the launcher, which is the parent."""
    found, status = _ask("wait", pid, options)
    return status if found else None


def _ask(*request: object) -> Any:
    with _lock:
        server = _server()
        print(json.dumps(request), file=server.stdin, flush=True)
        return json.loads(server.stdout.readline())


@cache
def _server() -> subprocess.Popen[str]:
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    server = subprocess.Popen([sys.executable, "-u", "-P", __file__], **pipes)
    atexit.register(server.communicate)
    return server


def _serve() -> None:
    for name in PRELOADED:
        importlib.import_module(name)
    gc.freeze()  # Or each child's collections would copy every page that it shares.
    for line in sys.stdin:
        action, *details = json.loads(line)
        answer = os.waitpid(*details) if action == "wait" else os.fork()
        if answer == 0:
            _become(*details)
            return
        print(json.dumps(answer))


def _become(
    arguments: list[str], folder: str, log: str, environment: dict[str, str], is_fresh: bool
) -> None:
    with Path(os.devnull).open() as nothing, Path(log).open("a") as output:
        for number, file in enumerate((nothing, output, output)):
            os.dup2(file.fileno(), number)
    os.chdir(folder)
    if is_fresh:
        os.execve(sys.executable, [sys.executable, "-u", *arguments], environment)
    os.environ.clear()
    os.environ.update(environment)
    sys.path.insert(0, folder)
    option, program, *sys.argv[1:] = arguments
    if option == "-m":
        runpy.run_module(program, run_name="__main__", alter_sys=True)
    else:
        exec(program, {"__name__": "__main__"})


if __name__ == "__main__":
    _serve()
