"""Waiting for a run's result."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from ...domain.arguments import Duration
from ...domain.errors import ResultTimeoutError, RunFailedError
from ...domain.run.aggregate import Run
from ...domain.status import Status
from ...domain.values import ids
from ...domain.values.ids import RunId
from ...infrastructure.database import wakeups
from ...infrastructure.event_log.run_repository import Tracked
from ..runtime import Runtime
from .run_status import in_cost_unit
from .waiting import Wait


class ResultWait(Wait[dict[str, Any]]):
    def __init__(self, runtime: Runtime, run_id: RunId, timeout: Duration | None) -> None:
        self._runtime, self._store, self._inbox = runtime, runtime.store, runtime.inbox
        self._run_id = ids.run_id(run_id)
        super().__init__(timeout)
        self._wakeups = runtime.database.wakeups
        self._known: Tracked | None = None
        self._completed: Run | None = None

    @contextmanager
    def subscription(self, wake: Callable[[], object]) -> Iterator[None]:
        def receive(run: Run) -> None:
            self._completed = run
            wake()

        with (
            self._wakeups.subscription(wakeups.ENDED, self._run_id, wake),
            self._store.same_process.awaiting(self._run_id, receive),
        ):
            self.is_known_to_be_early = self._wakeups.is_still_to_come(wakeups.ENDED, self._run_id)
            yield

    def look(self) -> tuple[dict[str, Any]] | None:
        if (run := self._completed) is None:
            self._known = self._inbox.load(self._run_id, self._known)
            run = self._known.run
        if not run.has_ended:
            if self.pause() <= 0:
                message = f"Run {run.id} is still {run.status} after {self.timeout:g} s."
                raise ResultTimeoutError(message)
            return None
        if run.progress.failure:
            failure = in_cost_unit(self._runtime, run.progress.failure)
            verb = "was cancelled" if run.status is Status.CANCELLED else "failed"
            where = f" at {failure.step!r}" if failure.step else ""
            message = failure.message if failure.limit else f"Run {run.id} {verb}{where}: {failure}"
            raise RunFailedError(message, run_id=run.id, failure=failure)
        return (run.progress.state.decoded(),)
