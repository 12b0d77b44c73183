"""Sharing the interpreter between long computations and everything else in a worker.

A thread that wants the GIL back, as the engine does after each statement, waits a whole switch
interval for every thread that is computing. So long computations take turns, and the interval is
short while one is under way.
"""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from ...infrastructure.fork_safety import ForkAware, Lock

_SWITCH_SECONDS = 0.0002
_MOST_SECONDS_PER_TURN = 1.0


class Turns(ForkAware):
    def __init__(self) -> None:
        self.after_fork_in_child()
        super().__init__()

    def after_fork_in_child(self) -> None:
        self._first_in_line = threading.Lock()
        self._previous: threading.Event | None = None

    @contextmanager
    def turn(self) -> Iterator[None]:
        """A turn may be spent in the user's code, which may hang, so each is awaited a while."""
        with self._first_in_line:
            if self._previous:
                self._previous.wait(_MOST_SECONDS_PER_TURN)
            over = self._previous = threading.Event()
        try:
            with quick_switching:
                yield
        finally:
            over.set()


class _QuickSwitching:
    def __init__(self) -> None:
        self._lock = Lock()
        self._users = 0
        self._usual_seconds = 0.0

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._usual_seconds = sys.getswitchinterval()
                sys.setswitchinterval(min(_SWITCH_SECONDS, self._usual_seconds))
            self._users += 1

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                sys.setswitchinterval(self._usual_seconds)


quick_switching = _QuickSwitching()
