"""A decision that has kept its thread. A function that blocks it for too long fails its run."""

import threading
from dataclasses import replace
from functools import partial

from ...domain.commands import aborting
from ...domain.errors import NotDurableError
from ...domain.failure import Failure
from ..code.driver import MAX_OPEN_STEPS, Driver
from ..code.event_loop import Loop
from ..code.execution import Execution
from ..handlers import stuck_threads
from ..handlers.stuck_threads import LOOK_SECONDS, LOOKS_BEFORE_A_WARNING, Sighting
from ..telemetry import logs
from .run_cache import Abort, CachedRun

_LEAST_LIMIT_SECONDS = 30.0
"""No other run waits for it, so a short lease is no reason to fail one that is merely slow."""


class Replaced(BaseException):
    """Ends a thread that is no longer the engine's."""


class BlockedCall:
    def __init__(
        self, thread: int, driver: Driver, cached: CachedRun | None, lease_seconds: float
    ) -> None:
        self.cached = cached
        """Absent if the function is only being unwound."""
        self.is_back = False
        self.is_given_up = False
        self._thread = thread
        self._driver = driver
        self._most_looks = stuck_threads.most_looks(max(lease_seconds, _LEAST_LIMIT_SECONDS))
        self._steps = cached.tracked.run.progress.step_run_count if cached and cached.tracked else 0
        self._lock = threading.Lock()
        self._progress: object = None
        self._looks = 0
        self._own_looks = 0.0

    def come_back(self) -> None:
        """Called by its own thread, which ends here if it is too late."""
        with self._lock:
            self.is_back = True
        if self.is_given_up:
            self._driver.close()
            raise Replaced

    def give_up(self) -> bool:
        """False if it has come back, or was given up before."""
        with self._lock:
            if self.is_back:
                return False
            is_first, self.is_given_up = not self.is_given_up, True
            if self._sighting():
                stuck_threads.interrupt(self._thread, SystemExit)  # asyncio lets it out of a task.
        return is_first

    def look(self, share: float) -> Abort | None:
        """Once it is given up: how to end its run. Only `share` of this time counts against it."""
        sighting, execution = self._sighting(), self._driver.execution
        if not (sighting and execution):
            return None
        if (progress := _progress_of(execution)) != self._progress:
            self._progress, self._looks, self._own_looks = progress, 0, 0.0
        self._looks += 1
        self._own_looks += share
        if self._looks == LOOKS_BEFORE_A_WARNING:
            logs.function_blocks(execution.run_id, sighting.place)
        if self._own_looks < self._most_looks:
            return None
        self._own_looks = 0.0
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


def _progress_of(execution: Execution) -> tuple[int, int, int]:
    """Going through a long history is not blocking, nor is starting or ending a large gather."""
    steps, tasks = len(execution.requests.open), len(execution.loop.tasks)
    return execution.version, min(steps, MAX_OPEN_STEPS), min(tasks, MAX_OPEN_STEPS)
