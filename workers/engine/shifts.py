"""Keeping the engine going when a workflow's function blocks its thread.

Functions run on the engine's own thread, since a handoff would slow every step. If one does not
come back, the thread is left to that run, and a new one carries on as the engine. The old thread
touches nothing but its run from then on. It finishes that run's decision, hands it in, and ends.
"""

import threading
from collections.abc import Callable
from typing import TypeVar

from ..code.driver import Driver
from ..handlers.stuck_threads import LOOK_SECONDS
from .left_behind import LeftBehind
from .run_cache import CachedRun

Result = TypeVar("Result")

_GLANCES_PER_LOOK = 5


class Relieved(BaseException):
    """Ends a thread that is no longer the engine."""


class Shift:
    """One thread's time as the engine."""

    def __init__(self) -> None:
        self.left_behind: LeftBehind | None = None
        self.has_ended = threading.Event()
        self._error: BaseException | None = None
        self._lock = threading.Lock()
        self._thread = 0
        self._visit: tuple[Driver, CachedRun | None] | None = None
        self._seen: object = None

    def visit(self, driver: Driver, cached: CachedRun | None, call: Callable[[], Result]) -> Result:
        """Call the user's code. Afterwards, this thread may no longer be the engine."""
        self._visit = driver, cached
        try:
            return call()
        finally:
            with self._lock:
                self._visit = None

    def work(self, work: Callable[["Shift"], None]) -> None:
        self._thread = threading.get_ident()
        try:
            work(self)
        except BaseException as error:  # noqa: BLE001 (the watch raises it, unless it has moved on)
            self._error = error
        self.has_ended.set()

    def conclude(self) -> None:
        if self._error is not None:
            raise self._error

    def relieve(self, lease_seconds: float) -> LeftBehind | None:
        """If it is still where it was at the last look."""
        with self._lock:
            if (visit := self._visit) and visit is self._seen:
                self.left_behind = LeftBehind(self._thread, *visit, lease_seconds)
            self._seen = visit
        return self.left_behind


def work_in_shifts(
    work: Callable[[Shift], None],
    lease_seconds: float,
    on_relief: Callable[[LeftBehind], None],
    on_look: Callable[[], None],
) -> None:
    """Call `work` on a thread, and again on another whenever that is relieved, until it returns."""
    shift, glances = _begin(work), 1
    while True:
        # The runs of one workflow tend to block alike, and each keeps all others waiting till seen.
        count, glances = glances, 1
        for _ in range(count):
            if shift.has_ended.wait(LOOK_SECONDS / count):
                return shift.conclude()
            if left_behind := shift.relieve(lease_seconds):
                on_relief(left_behind)
                shift, glances = _begin(work), _GLANCES_PER_LOOK
        on_look()


def _begin(work: Callable[[Shift], None]) -> Shift:
    shift = Shift()
    threading.Thread(None, shift.work, "reins-engine", (work,), daemon=True).start()
    return shift
