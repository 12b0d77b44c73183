"""The figures of one page that may be slow to count, and how fresh they are."""

import threading
from collections.abc import Callable, Hashable
from typing import Annotated, Any, TypeVar

from fastapi import Depends, Request

from ..cached_figures import CachedFigure

_FIGURES_KEPT = 64
_FRESH_SECONDS = 5

Figure = TypeVar("Figure")


class CountCache:
    """The figures that were asked for last. A key must say all that its count depends on."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._figures: dict[Hashable, CachedFigure[Any]] = {}

    def figure(self, key: Hashable, count: Callable[[], Figure]) -> CachedFigure[Figure]:
        with self._lock:
            found = self._figures.pop(key) if key in self._figures else CachedFigure(count)
            self._figures[key] = found
            if len(self._figures) > _FIGURES_KEPT:
                del self._figures[next(iter(self._figures))]
        return found


class PageCounts:
    def __init__(self, cache: CountCache) -> None:
        self._cache = cache
        self.is_whole = True
        self.stale_seconds = 0.0
        """The age of the oldest figure, if that is worth a word."""

    @property
    def is_fresh(self) -> bool:
        return self.is_whole and not self.stale_seconds

    def begin(self, key: Hashable, count: Callable[[], Figure]) -> CachedFigure[Figure]:
        """Counts that are begun together are waited for together."""
        return self._cache.figure(key, count).recount()

    def take(self, figure: CachedFigure[Figure]) -> Figure | None:
        """None while it is being counted for the first time."""
        if (found := figure.if_any()) is None:
            self.is_whole = False
        elif figure.age_seconds > _FRESH_SECONDS:
            self.stale_seconds = max(self.stale_seconds, figure.age_seconds)
        return found

    def of(self, key: Hashable, count: Callable[[], Figure]) -> Figure | None:
        return self.take(self.begin(key, count))


async def _counts(request: Request) -> PageCounts:
    return PageCounts(request.app.state.counts)


Counts = Annotated[PageCounts, Depends(_counts)]
