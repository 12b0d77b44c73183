"""A thread that was left in a workflow's function. It comes back in time, or its run fails."""

import threading
from dataclasses import replace
from functools import partial

from ...domain.commands import aborting
from ...domain.errors import NotDurableError
from ...domain.failure import Failure
from ..code.driver import Driver
from ..code.event_loop import Loop
from ..handlers import stuck_threads
from ..handlers.stuck_threads import LOOK_SECONDS, LOOKS_BEFORE_A_WARNING, Sighting
from ..telemetry import logs
from .run_cache import Abort, CachedRun


class LeftBehind:
    def __init__(
        self, thread: int, driver: Driver, cached: CachedRun | None, lease_seconds: float
    ) -> None:
        self.cached = cached
        """Absent if the function is only being unwound."""
        self.is_back = False
        self._thread = thread
        self._driver = driver
        self._most_looks = stuck_threads.most_looks(lease_seconds)
        self._steps = cached.tracked.run.progress.step_run_count if cached and cached.tracked else 0
        self._is_decided = threading.Lock()
        self._version = self._looks = 0

    def come_back(self) -> bool:
        """Called by its own thread. False if it is too late."""
        if not (is_in_time := self._is_decided.acquire(blocking=False)):
            self._driver.close()
        self.is_back = True
        return is_in_time

    def give_up(self) -> bool:
        """False if it has come back, or was given up before."""
        if self.is_back:
            return False
        is_first = self._is_decided.acquire(blocking=False)
        if self._sighting():
            stuck_threads.interrupt(self._thread, SystemExit)  # asyncio lets it out of a task.
        return is_first

    def look(self) -> Abort | None:
        """Once it is given up: how to end its run. Going through a long history is not blocking."""
        sighting, execution = self._sighting(), self._driver.execution
        if not (sighting and execution):
            return None
        self._looks = self._looks + 1 if execution.version == self._version else 1
        self._version = execution.version
        if self._looks == LOOKS_BEFORE_A_WARNING:
            logs.function_blocks(execution.run_id, sighting.place)
        if self._looks % self._most_looks:
            return None
        error = NotDurableError(
            f"The workflow's function blocked for {self._looks * LOOK_SECONDS:g} s at "
            f"{sighting.place}. Wait with run.sleep. "
            "Do slow work in a handler, and call it with run.step."
        )
        failure = Failure.of_exception(error, None)
        failure = replace(failure, kind="workflow_failed", traceback=sighting.stack)
        abort = partial(aborting.abort_if_still_at, step_run_count=self._steps, cause=failure)
        return abort if self.give_up() else None

    def _sighting(self) -> Sighting | None:
        return Sighting.of(self._thread, Loop.drain.__code__)
