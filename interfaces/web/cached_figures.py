"""Figures that are as fresh as they can be without making anyone wait.

Counting takes longer as a database grows. While it is quick, every request gets a new count.
Once it is slow, requests get the last one, and it takes at most a tenth of the time.
"""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Generic, Self, TypeVar

PATIENCE_SECONDS = 0.08

_REST_PER_SECOND_OF_COUNTING = 9
_turns = threading.Semaphore(4)  # So that counts leave half of the connections to commands.

Figures = TypeVar("Figures")


class CachedFigure(Generic[Figures]):
    def __init__(self, count: Callable[[], Figures]) -> None:
        self._count = count
        self._lock = threading.Lock()
        self._thread = ThreadPoolExecutor(1, "reins-count")
        self._counting: Future[Figures] = Future()
        self._counting.cancel()  # So there is none under way.
        self._last: Figures | None = None
        self._began_at = self._rest_until = self._last_began_at = 0.0

    @property
    def age_seconds(self) -> float:
        return time.monotonic() - self._last_began_at

    def recount(self) -> Self:
        """Begin a count, unless one is under way or it is too soon."""
        with self._lock:
            if self._counting.done() and time.monotonic() >= self._rest_until:
                self._began_at = time.monotonic()
                self._counting = self._thread.submit(self._counted)
        return self

    def if_any(self) -> Figures | None:
        """The count that was begun if it is quick, or else the one before."""
        counting, patience = self._counting, self._began_at + PATIENCE_SECONDS - time.monotonic()
        if wait([counting], max(patience, 0)).done:
            counting.result()  # It raises if the count failed.
        return self._last

    def latest(self) -> Figures:
        """The same, but the first count is waited for."""
        figures = self.if_any()
        return self._counting.result() if figures is None else figures

    def _counted(self) -> Figures:
        with _turns:
            began_at, figures = time.monotonic(), self._count()
        self._last_began_at, self._last = began_at, figures
        if (took := time.monotonic() - began_at) > PATIENCE_SECONDS:
            self._rest_until = time.monotonic() + took * _REST_PER_SECOND_OF_COUNTING
        return figures
