"""Loading a round's runs. The small ones come in one query, and each large one by itself."""

import time
from bisect import insort
from concurrent.futures import Future
from functools import partial

from ...domain.errors import DatabaseError, DatabaseUnavailableError
from ...infrastructure.commit.writer import LARGE_BYTES
from ...infrastructure.database.cut_short import CutShortError
from ...infrastructure.event_log.run_repository import Tracked
from ...infrastructure.store import Store
from ..handlers.time_sharing import quick_switching
from .agenda import Agenda
from .background import Background
from .backpressure import Backpressure, place_in_line
from .open_attempts import OpenAttempts
from .run_cache import CachedRun
from .stragglers import Stragglers

_Loaded = Tracked | DatabaseError | None
"""None if there is no such run."""


class Loader:
    def __init__(
        self,
        store: Store,
        background: Background,
        agenda: Agenda,
        attempts: OpenAttempts,
        stragglers: Stragglers,
        backpressure: Backpressure,
    ) -> None:
        self._store = store
        self._background = background
        self._agenda = agenda
        self._attempts = attempts
        self._stragglers = stragglers
        self._backpressure = backpressure
        self._waiting: list[tuple[float, CachedRun]] = []
        self._under_way: tuple[CachedRun, Future[_Loaded]] | None = None

    @property
    def can_go_on(self) -> bool:
        return bool(self._waiting) and not self._under_way

    def load(self, due: list[CachedRun]) -> list[CachedRun]:
        """Returns those of the runs that are up to date, and can be decided now."""
        stale = [cached for cached in due if cached.is_stale or cached.is_contended]
        if not stale:
            return due
        runs = self._store.runs
        try:
            if (found := runs.get_few(_known(stale))) is None:
                stale = self._small_among(stale)
                found = runs.get_many(_known(stale)) if stale else {}
        except CutShortError:
            self._store.database.fetch("takes_writes")  # If not, this is an outage.
            found = {cached.id: one for cached in stale if (one := self._get_alone(cached))}
        for cached in stale:
            self._accept(cached, found.get(cached.id))
        return [cached for cached in due if cached.id in self._agenda.due and not cached.is_stale]

    def follow_large(self) -> None:
        """Take the large load that has ended, and begin the next."""
        if self._under_way and self._under_way[1].done():
            (cached, future), self._under_way = self._under_way, None
            cached.is_busy = False
            self._agenda.add(cached)
            try:
                self._accept(cached, future.result())
            except DatabaseUnavailableError:
                cached.roll_back()
                raise
        if self._waiting and not self._under_way:
            _, cached = self._waiting.pop(0)
            self._under_way = cached, self._background.start(partial(self._get_large, cached))

    def _small_among(self, stale: list[CachedRun]) -> list[CachedRun]:
        """As many as make one small load. Other small ones wait for the next round."""
        weights, small, room = self._store.runs.weigh(_known(stale)), [], LARGE_BYTES
        for cached in stale:
            cached.is_stale, weight = True, weights.get(cached.id, 0)
            if weight >= LARGE_BYTES:
                self._put_in_line(cached, weight)
            elif weight <= room:
                small.append(cached)
                room -= weight
        return small

    def _put_in_line(self, cached: CachedRun, weight: int) -> None:
        if not self._backpressure.delays_start(cached, weight):
            cached.is_busy = True
            self._agenda.remove(cached)
            place = place_in_line(time.monotonic(), weight)
            insort(self._waiting, (place, cached), key=lambda each: each[0])

    def _accept(self, cached: CachedRun, tracked: _Loaded) -> None:
        if isinstance(tracked, CutShortError):
            self._stragglers.put_off(cached, None, tracked)
        elif tracked is None or isinstance(tracked, DatabaseError):
            self._attempts.set_aside(cached, tracked)
        else:
            cached.tracked, cached.is_stale = tracked, False
            self._attempts.cancel_closed(cached, tracked.run)
            if cached.unlaunched:
                self._attempts.launch(cached.unlaunched)
                cached.unlaunched = []

    def _get_large(self, cached: CachedRun) -> _Loaded:
        with quick_switching:
            return self._get_alone(cached)

    def _get_alone(self, cached: CachedRun) -> _Loaded:
        """It may be too large for the server's timeout."""
        try:
            return self._store.runs.get_many(_known([cached])).get(cached.id)
        except CutShortError as error:
            self._store.database.fetch("takes_writes")
            return error


def _known(runs: list[CachedRun]) -> dict[str, Tracked | None]:
    return {cached.id: cached.tracked for cached in runs}
