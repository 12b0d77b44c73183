"""Waiting for a run's result, in a thread or in a coroutine."""

import asyncio
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from ...domain import arguments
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

_POLL_SECONDS = 1.0  # How late a result can be when a wake-up is lost.


def result(runtime: Runtime, run_id: RunId, timeout: Duration | None) -> dict[str, Any]:
    wait, ended = _Wait(runtime, run_id, timeout), threading.Event()
    with wait.subscription(ended.set):
        while (state := wait.look()) is None:
            ended.wait(wait.pause())
            ended.clear()
    return state


async def result_async(runtime: Runtime, run_id: RunId, timeout: Duration | None) -> dict[str, Any]:
    wait, ended = _Wait(runtime, run_id, timeout), asyncio.Event()
    loop = asyncio.get_running_loop()
    with wait.subscription(lambda: loop.call_soon_threadsafe(ended.set)):
        while (state := await asyncio.to_thread(wait.look)) is None:
            with suppress(TimeoutError):
                await asyncio.wait_for(ended.wait(), wait.pause())
            ended.clear()
    return state


class _Wait:
    def __init__(self, runtime: Runtime, run_id: RunId, timeout: Duration | None) -> None:
        self._runtime, self._store, self._inbox = runtime, runtime.store, runtime.inbox
        self._run_id = ids.run_id(run_id)
        self._timeout = None if timeout is None else arguments.seconds(timeout, "timeout")
        self._began = time.monotonic()
        self._wakeups = runtime.database.wakeups
        self._known: Tracked | None = None
        self._completed: Run | None = None
        self._may_skip_a_look = False

    @contextmanager
    def subscription(self, wake: Callable[[], object]) -> Iterator[None]:
        def receive(run: Run) -> None:
            self._completed = run
            wake()

        with (
            self._wakeups.subscription(wakeups.ENDED, self._run_id, wake),
            self._store.same_process.awaiting(self._run_id, receive),
        ):
            self._may_skip_a_look = self._wakeups.is_still_to_come(wakeups.ENDED, self._run_id)
            yield

    def look(self) -> dict[str, Any] | None:
        """The final state, or None if it is worth waiting on."""
        may_skip, self._may_skip_a_look = self._may_skip_a_look, False
        if may_skip and self.pause() > 0:
            return None
        if (run := self._completed) is None:
            self._known = self._inbox.load(self._run_id, self._known)
            run = self._known.run
        if not run.has_ended:
            if self.pause() <= 0:
                message = f"Run {run.id} is still {run.status} after {self._timeout:g} s."
                raise ResultTimeoutError(message)
            return None
        if run.progress.failure:
            failure = in_cost_unit(self._runtime, run.progress.failure)
            verb = "was cancelled" if run.status is Status.CANCELLED else "failed"
            where = f" at {failure.step!r}" if failure.step else ""
            message = failure.message if failure.limit else f"Run {run.id} {verb}{where}: {failure}"
            raise RunFailedError(message, run_id=run.id, failure=failure)
        return run.progress.state.decoded()

    def pause(self) -> float:
        if self._timeout is None:
            return _POLL_SECONDS
        return max(min(self._began + self._timeout - time.monotonic(), _POLL_SECONDS), 0)
