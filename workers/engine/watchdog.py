"""Keeping the engine going when a workflow's function blocks its thread.

Functions run on the engine's own thread, since a handoff would slow every step. If one does not
come back, the watchdog leaves the thread to that run, and starts a new one for the engine. The old
thread commits nothing. It hands in what the function asked for, unless that is too late, and ends.

A decision that knows it will be long steps aside at once, with the same effect.
"""

import contextvars
import decimal
import threading
from collections.abc import Callable
from contextlib import ExitStack
from typing import TypeVar

from ..code.driver import Driver
from ..handlers.stuck_threads import LOOK_SECONDS
from ..handlers.time_sharing import Turns, quick_switching
from .blocked_calls import BlockedCall, Replaced
from .run_cache import CachedRun

Result = TypeVar("Result")

_QUICK_CHECKS_PER_LOOK = 5


class EngineThread:
    def __init__(self, lease_seconds: float, turns: Turns) -> None:
        self.blocked: BlockedCall | None = None
        """Set once another thread has taken its place."""
        self.has_left = threading.Event()
        """It has ended, or stepped aside."""
        self._lease_seconds = lease_seconds
        self._turns = turns
        self._until_its_end = ExitStack()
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

    def step_aside(self, cached: CachedRun) -> None:
        """The rest of this run's decision is long, so leave the engine to another thread."""
        if not self.blocked:
            self.blocked = BlockedCall(self._id, cached.driver, cached, self._lease_seconds)
            self.has_left.set()
            self._until_its_end.enter_context(self._turns.turn())
            if self.blocked.is_given_up:
                self.blocked.come_back()

    def run(self, work: Callable[["EngineThread"], None]) -> None:
        self._id = threading.get_ident()
        try:
            with self._until_its_end:
                work(self)
        except Replaced:
            return
        except BaseException as error:  # noqa: BLE001 (the watchdog raises it)
            self._error = error
        self.has_left.set()

    def raise_any_error(self) -> None:
        if self._error is not None:
            raise self._error

    def check(self) -> BlockedCall | None:
        """It has become blocked if it is in the same call as at the last check."""
        with self._lock:
            call, seen, self._seen = self._call, self._seen, self._call
            if self.blocked or not (call and call is seen):
                return None
            self.blocked = BlockedCall(self._id, *call, self._lease_seconds)
            self._until_its_end.enter_context(quick_switching)
            return self.blocked


def inherited_context() -> contextvars.Context:
    """The caller's variables, less `decimal`'s: functions would change that one for each other."""
    context = contextvars.Context()
    for variable, value in contextvars.copy_context().items():
        if not isinstance(value, decimal.Context):
            context.run(variable.set, value)
    return context


def watch(
    work: Callable[[EngineThread], None],
    context: contextvars.Context,
    lease_seconds: float,
    on_blocked: Callable[[BlockedCall], None],
    on_look: Callable[[], None],
) -> None:
    """Call `work` on a thread, and again on another whenever that is blocked, until it returns."""
    turns = Turns()

    def start() -> EngineThread:
        thread = EngineThread(lease_seconds, turns)
        threading.Thread(
            None, context.copy().run, "reins-engine", (thread.run, work), daemon=True
        ).start()
        return thread

    thread, checks = start(), 1
    while True:
        # The runs of one workflow tend to block alike, and each keeps all others waiting till seen.
        count, checks = checks, 1
        for _ in range(count):
            while thread.has_left.wait(LOOK_SECONDS / count):
                if not thread.blocked:
                    return thread.raise_any_error()
                on_blocked(thread.blocked)
                thread = start()
            if blocked := thread.check():
                on_blocked(blocked)
                thread, checks = start(), _QUICK_CHECKS_PER_LOOK
        on_look()
