"""`reins demo`. Every figure that it prints is read back from the runs."""

import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from ....application.reins import Reins, runtime_of
from ....domain.budgets.units import CostUnit
from ....domain.errors import ReinsError
from ....domain.events.tasks import AttemptFailed, AttemptStarted, ItemCompleted
from ....domain.status import WorkflowStatus
from ...text import counted
from .. import terminal
from ..terminal import Styled
from ..views.status_view import budget_rows, coloured

_LEASE_SECONDS = 2
_PATIENCE_SECONDS = 90
_FILES_BEFORE_THE_KILL = 8
_INDENT = "   "

Process = subprocess.Popen[bytes]


def demo() -> None:
    """Watch real workflows run under their budgets. Needs no set-up."""
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # So as to clean up.
    began = time.monotonic()
    with (
        tempfile.TemporaryDirectory(prefix="reins-demo-") as folder,
        Reins(f"sqlite:///{Path(folder) / 'demo.db'}") as app,
    ):
        _Demo(app, Path(folder)).play()
    terminal.say()
    terminal.say(f"That took {time.monotonic() - began:.1f} s. Its workers and database are gone.")


class _Demo:
    def __init__(self, app: Reins, folder: Path) -> None:
        from .. import demo_app  # Late, so that no other command pays for building it.

        self._app, self._folder, self._code = app, folder, demo_app

    def play(self) -> None:
        terminal.say(Styled("Reins", "bold"), f", at work on the sources in {self._code.LIBRARY}")
        with self._worker() as first:
            self._survey_twice(first)
            self._run_away(first)
            run_id = self._kill_in_mid_run(first)
        with self._worker() as second:
            self._take_over(run_id, second)

    def _survey_twice(self, worker: Process) -> None:
        _scene("1. A planner fans out over the asyncio package")
        keyed = self._code.survey.idempotency_key("survey:asyncio")
        state = {"pattern": "asyncio/*.py", "most": 24}
        status = self._ended(self._app.dispatch(keyed, state), worker)
        self._show_survey(status)
        terminal.table(budget_rows(status.budget, CostUnit()), indent=_INDENT)

        _scene("2. The same request comes again, with the same idempotency key")
        again = self._app.workflow_status(self._app.dispatch(keyed, state))
        sameness = "the same id" if again.id == status.id else "another id"
        events = counted(again.event_version - status.event_version, "new event")
        _line(f"Run {again.id}: {sameness}, and {events}.")

    def _run_away(self, worker: Process) -> None:
        _scene("3. A crawler follows imports, and forgets where it has been")
        run_id = self._app.dispatch(self._code.crawl, {"queue": ["shutil"], "read": []})
        status = self._ended(run_id, worker)
        _line(f"It read {', '.join(status.state['read'])}")
        _line(f"and still had {counted(len(status.state['queue']), 'module')} to go.")
        _line(f"Run {status.id} ", coloured(status.status), ".")
        if (failure := status.failure) and failure.limit:
            figures = f"allows {failure.allowed}, and the next step needs {failure.needed}"
            _line(Styled(f"{failure.kind}: {failure.limit} {figures}.", "red"))
        terminal.table(budget_rows(status.budget, CostUnit()), indent=_INDENT)

    def _kill_in_mid_run(self, worker: Process) -> str:
        _scene("4. A worker is killed in the middle of a run")
        run_id = self._app.dispatch(self._code.survey, {"pattern": "*.py", "most": 50})

        def files_done() -> int:
            return sum(isinstance(event, ItemCompleted) for event in self._app.history(run_id))

        self._wait_until(lambda: files_done() >= _FILES_BEFORE_THE_KILL, worker)
        worker.kill()
        worker.wait()
        done = counted(files_done(), "file")
        _line(f"Worker {worker.pid} got ", Styled("SIGKILL", "red"), f" after {done}.")
        return run_id

    def _take_over(self, run_id: str, worker: Process) -> None:
        _line(f"Worker {worker.pid} starts, and waits for the {_LEASE_SECONDS} s lease to end.")
        self._show_survey(self._ended(run_id, worker))
        started_by: dict[int, str] = {}
        finished: Counter[str] = Counter()
        lost = 0
        for event in self._app.history(run_id):
            if isinstance(event, AttemptStarted):
                started_by[event.index] = event.worker
            elif isinstance(event, ItemCompleted):
                finished[started_by[event.index]] += 1
            lost += isinstance(event, AttemptFailed)
        for name, count in finished.items():
            _line(f"{counted(count, 'file')} measured by the worker {name}")
        _line(f"{counted(lost, 'attempt')} lost with the first worker, and made again")

    def _show_survey(self, status: WorkflowStatus) -> None:
        state = self._app.result(status.id)
        _line(f"Run {status.id} ", coloured(status.status), ".")
        files, (length, where) = len(state["files"]), state["longest"]
        _line(f"{files} files, {state['lines']:,} lines, {state['functions']:,} functions.")
        _line(f"The longest is {where}, with {length} lines.")

    def _ended(self, run_id: str, worker: Process) -> WorkflowStatus:
        self._wait_until(lambda: self._app.workflow_status(run_id).status.has_ended, worker)
        return self._app.workflow_status(run_id)

    def _wait_until(self, condition: Callable[[], bool], worker: Process) -> None:
        give_up_at = time.monotonic() + _PATIENCE_SECONDS
        while not condition():
            if worker.poll() is not None or time.monotonic() > give_up_at:
                said = (self._folder / "worker.log").read_text(errors="replace").splitlines()
                raise ReinsError(f"The demo's worker stopped working. {''.join(said[-1:])}")
            time.sleep(0.02)

    @contextmanager
    def _worker(self) -> Iterator[Process]:
        command = [
            sys.executable,
            "-m",
            "reins.interfaces.cli",
            "worker",
            f"{self._code.__name__}:app",
        ]
        command += ["--db", runtime_of(self._app).url, "--lease-seconds", str(_LEASE_SECONDS)]
        with (
            (self._folder / "worker.log").open("wb") as log,
            subprocess.Popen(command, cwd=self._folder, stdout=log, stderr=log) as process,
        ):
            try:
                yield process
            finally:
                process.kill()


def _scene(title: str) -> None:
    terminal.say()
    terminal.say(Styled(title, "bold"))


def _line(*parts: terminal.Cell) -> None:
    terminal.say(_INDENT, *parts)
