"""An engine's worker, in a process of its own."""

import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pkgutil import resolve_name
from typing import Any

from . import engines
from .trial import Trial

# A function at the top of a module, which registers handlers and workflows with a Reins app.
Define = Callable[[Any], object]


@contextmanager
def worker_process(trial: Trial, define: Define | None = None) -> Iterator[int]:
    """Run a worker for the length of the block, and yield its process id."""
    command = [sys.executable, "-m", __name__, trial.to_json()]
    if define:
        command.append(f"{define.__module__}:{define.__name__}")
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            if process.stdout.readline() != b"ready\n":
                raise RuntimeError("The worker did not start.")
            yield process.pid
        finally:
            process.kill()


if __name__ == "__main__":
    engine = engines.load(Trial.from_json(sys.argv[1]))
    for name in sys.argv[2:]:
        resolve_name(name)(engine.app)
    engine.serve()
    print("ready", flush=True)
    sys.stdin.read()  # Ends with the client, however that ends.
    os._exit(0)
