"""Keeping the engine going when a workflow's function blocks its thread.

Functions run on the engine's own thread, since a handoff would slow every step. If one does not
come back, the watchdog leaves the thread to that run, and starts a new one for the engine. The old
thread commits nothing. It hands in what the function asked for, unless that is too late, and ends.
"""

import threading
from collections.abc import Callable
from typing import TypeVar

from ..code.driver import Driver
from ..handlers.stuck_threads import LOOK_SECONDS
from .blocked_calls import BlockedCall, Replaced
from .run_cache import CachedRun

Result = TypeVar("Result")

_QUICK_CHECKS_PER_LOOK = 5


class EngineThread:
    def __init__(self) -> None:
        self.blocked: BlockedCall | None = None
        """Set once another thread has taken its place."""
        self.has_ended = threading.Event()
        self._error: BaseException | None = None
        self._lock = threading.Lock()
        self._id = 0
        self._call: tuple[Driver, CachedRun | None] | None = None
        self._seen: object = None

    def call(self, driver: Driver, cached: CachedRun | None, code: Callable[[], Result]) -> Result:
        """Call the user's code. Afterwards, this thread may no longer be the engine's."""
        self._call = driver, cached
        try:
            return code()
        finally:
            with self._lock:
                self._call = None
            if self.blocked:
                self.blocked.come_back()

    def run(self, work: Callable[["EngineThread"], None]) -> None:
        self._id = threading.get_ident()
        try:
            work(self)
        except Replaced:
            return
        except BaseException as error:  # noqa: BLE001 (the watchdog raises it)
            self._error = error
        self.has_ended.set()

    def raise_any_error(self) -> None:
        if self._error is not None:
            raise self._error

    def check(self, lease_seconds: float) -> BlockedCall | None:
        """It is blocked if it is in the same call as at the last check."""
        with self._lock:
            if (call := self._call) and call is self._seen:
                self.blocked = BlockedCall(self._id, *call, lease_seconds)
            self._seen = call
        return self.blocked


def watch(
    work: Callable[[EngineThread], None],
    lease_seconds: float,
    on_blocked: Callable[[BlockedCall], None],
    on_look: Callable[[], None],
) -> None:
    """Call `work` on a thread, and again on another whenever that is blocked, until it returns."""
    thread, checks = _start(work), 1
    while True:
        # The runs of one workflow tend to block alike, and each keeps all others waiting till seen.
        count, checks = checks, 1
        for _ in range(count):
            if thread.has_ended.wait(LOOK_SECONDS / count):
                return thread.raise_any_error()
            if blocked := thread.check(lease_seconds):
                on_blocked(blocked)
                thread, checks = _start(work), _QUICK_CHECKS_PER_LOOK
        on_look()


def _start(work: Callable[[EngineThread], None]) -> EngineThread:
    thread = EngineThread()
    threading.Thread(None, thread.run, "reins-engine", (work,), daemon=True).start()
    return thread
