"""Waiting for a run's result, in steps that the blocking call and the coroutine share."""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from ..domain import arguments, ids
from ..domain.arguments import Duration
from ..domain.errors import ResultTimeoutError, RunFailedError
from ..domain.ids import RunId
from ..domain.status import Status
from ..infrastructure import wakeups
from ..infrastructure.runs import Tracked
from .core import Core

_POLL_SECONDS = 1.0  # How late a result can be when a wake-up is lost.


class ResultWait:
    def __init__(self, app: Core, run_id: RunId, timeout: Duration | None) -> None:
        self._store, self._inbox = app._store, app._inbox
        self._run_id = ids.run_id(run_id)
        self._timeout = None if timeout is None else arguments.seconds(timeout, "timeout")
        self._began = time.monotonic()
        self._known: Tracked | None = None

    def subscription(self, wake: Callable[[], object]) -> AbstractContextManager[None]:
        return self._store.database.wakeups.subscription(wakeups.ENDED, self._run_id, wake)

    def look(self) -> dict[str, Any] | None:
        """The final state, or None if it is worth waiting on."""
        self._known = self._inbox.load(self._run_id, self._known)
        run = self._known.run
        if not run.has_ended:
            if self.pause() <= 0:
                message = f"Run {run.id} is still {run.status} after {self._timeout:g} s."
                raise ResultTimeoutError(message)
            return None
        if failure := run.progress.failure:
            verb = "was cancelled" if run.status is Status.CANCELLED else "failed"
            where = f" at {failure.step!r}" if failure.step else ""
            message = failure.message if failure.limit else f"Run {run.id} {verb}{where}: {failure}"
            raise RunFailedError(message, run_id=run.id, failure=failure)
        return run.progress.state.decoded()

    def pause(self) -> float:
        if self._timeout is None:
            return _POLL_SECONDS
        return max(min(self._began + self._timeout - time.monotonic(), _POLL_SECONDS), 0)
