"""Real worker processes, on an app module that the test writes.

    def test_something(url, tmp_path):
        with Deployment(tmp_path, url, SOURCE) as deployment:
            run_id = deployment.app.dispatch(deployment.module.flow)
            worker = deployment.worker(lease_seconds=1)
            eventually(lambda: deployment.notes())
            worker.kill()

The source finds `app`, on the test's database, and `note(text)` already defined.
"""

import os
import runpy
import signal
import sqlite3
import textwrap
import uuid
from contextlib import ExitStack, closing
from pathlib import Path
from types import SimpleNamespace
from typing import Self

from . import launcher
from .waiting import eventually

PATIENCE_SECONDS = 100

PRELUDE = """\
import os
import time
from pathlib import Path

from reins import Reins

app = Reins({url!r})
folder = Path({folder!r})


def note(text):
    with (folder / "notes.txt").open("a") as file:
        file.write(f"{{os.getpid()}} {{text}}\\n")


def wait_at(gate):
    while not (folder / f"{{gate}}.open").exists():
        time.sleep(0.01)


"""


class Process:
    """A Python process whose standard output and error go to one file."""

    def __init__(self, arguments: list[str], folder: Path, environment: dict[str, str]) -> None:
        self._log = folder / f"{uuid.uuid4().hex}.log"
        self._log.touch()
        self._exit_status: int | None = None
        self.pid = launcher.launch(arguments, folder, self._log, environment)

    @property
    def output(self) -> str:
        return self._log.read_text()

    @property
    def is_alive(self) -> bool:
        if self._exit_status is None:
            self._note(launcher.wait_status(self.pid, os.WNOHANG))
        return self._exit_status is None

    def send(self, number: signal.Signals) -> None:
        if self.is_alive:
            os.kill(self.pid, number)

    def stop(self) -> None:
        """Send SIGSTOP, and wait until it has taken effect."""
        self.send(signal.SIGSTOP)
        self._note(launcher.wait_status(self.pid, os.WUNTRACED))

    def wait(self) -> int:
        """The exit status."""
        eventually(lambda: not self.is_alive, PATIENCE_SECONDS, message="the process to end")
        return self._exit_status

    def finish(self) -> str:
        """The output, once it has exited with status 0."""
        assert self.wait() == 0, self.output
        return self.output

    def kill(self) -> None:
        self.send(signal.SIGKILL)
        self.wait()

    def _note(self, status: int | None) -> None:
        if status is not None and not os.WIFSTOPPED(status):
            self._exit_status = os.waitstatus_to_exitcode(status)


class Deployment:
    """A module `name` in `folder`, loaded here too. Leaving the block kills its processes."""

    def __init__(self, folder: Path, url: str, source: str, name: str = "deployed") -> None:
        self.folder = folder
        self.url = url
        self.name = name
        path = folder / f"{name}.py"
        path.write_text(PRELUDE.format(url=url, folder=str(folder)) + textwrap.dedent(source))
        self.module = SimpleNamespace(**runpy.run_path(str(path), run_name=name))
        self.app = self.module.app
        self._processes: list[Process] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        for process in self._processes:
            process.kill()
            print(process.output, end="")  # pytest shows it if the test fails.
        self.app.close()

    def start(self, *arguments: str, **environment: str) -> Process:
        """Run `python *arguments` in the folder."""
        self._processes.append(Process(list(arguments), self.folder, environment))
        return self._processes[-1]

    def script(self, code: str, **environment: str) -> Process:
        """Run code that sees the module's names."""
        return self.start(
            "-c", f"from {self.name} import *\n{textwrap.dedent(code)}", **environment
        )

    def worker(self, **options: object) -> Process:
        """Start `Worker(app, **options).run()`, without waiting for it to be ready."""
        return self.script(f"from reins import Worker\nWorker(app, **{options!r}).run()")

    def freeze(self, process: Process) -> None:
        """Send SIGSTOP, but not within a write to SQLite, which would block all other writers."""
        with ExitStack() as stack:
            if self.url.startswith("sqlite:///"):
                path = self.url.removeprefix("sqlite:///")
                writer = stack.enter_context(
                    closing(sqlite3.connect(path, timeout=PATIENCE_SECONDS))
                )
                writer.execute("BEGIN IMMEDIATE")
            process.stop()

    def open(self, gate: str) -> None:
        """Let through every `wait_at(gate)`, now and later."""
        (self.folder / f"{gate}.open").touch()

    def notes(self) -> list[tuple[int, str]]:
        """The process id and the text of each `note(text)` so far."""
        path = self.folder / "notes.txt"
        lines = path.read_text().splitlines() if path.exists() else []
        return [(int(pid), text) for pid, _, text in (line.partition(" ") for line in lines)]

    def noted(self, text: str, times: int = 1) -> list[int]:
        """Wait until a note has been made so often, and return the id of the process of each."""

        def makers() -> list[int]:
            return [pid for pid, each in self.notes() if each == text]

        eventually(lambda: len(makers()) >= times, PATIENCE_SECONDS, message=f"the note {text!r}")
        return makers()
