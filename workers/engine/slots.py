"""Which handlers a worker may start: how many, for which run, and beside which others."""

import time
from collections.abc import Sequence

from ...domain.cached import cached_property
from ...domain.commands.attempts import Ticket
from ...domain.scheduling.crash_isolation import Isolation
from ...infrastructure.database.writes import Write
from ...infrastructure.logger import logger
from ...infrastructure.projections import work_queue
from ..handlers.reports import AttemptState
from .run_cache import CachedRun, RunCache
from .settings import Settings

_MAX_STREAK = 64
_MAX_STREAK_SECONDS = 2.0
_MAX_PLACES_KEPT = 16
_MEMORY_CHECK_SECONDS = 0.01
_MOST_PASSED_OVER = 10_000
_CROWD = 2500
"""With so many handlers waiting for holds, each that joins a line closes it to new steps."""
_MOST_WAITING = 2 * _CROWD
"""Any more keep their slots, so that a worker's threads are bounded whatever happens."""


class KeptSlots:
    """While a run is loaded or replayed, the slots that were claimed for it go to other work.

    If it then finds none free, and leaves the cache before its next turn, that could go on for
    ever. So in that turn its slots wait for it.
    """

    def __init__(self, most: int) -> None:
        self._most = most
        self._passed_over: dict[str, None] = {}
        self._runs: list[CachedRun] = []

    def note_passed_over(self, cached: CachedRun) -> None:
        self._passed_over[cached.id] = None
        if len(self._passed_over) > _MOST_PASSED_OVER:
            del self._passed_over[next(iter(self._passed_over))]

    def note_claim(self, cached: CachedRun) -> None:
        if cached.granted and cached.id in self._passed_over:
            del self._passed_over[cached.id]
            self._runs.append(cached)

    def count(self) -> int:
        if not self._runs:
            return 0
        self._runs = [cached for cached in self._runs if cached.claimed]
        return min(sum([cached.granted for cached in self._runs if cached.is_busy]), self._most)


class Slots:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.in_flight = 0
        self.opening = 0
        """Attempts in commits that have no verdict yet."""
        self.lent = 0
        """To a caller who is starting a run for this worker."""
        self.result_sizes: dict[str, int] = {}
        """By handler: the size of its latest result, if that was large. Handlers add to it."""
        self.waiting: dict[AttemptState, bool] = {}
        """Those in flight that wait for room in a budget, and whether each has a thread."""
        self._threadless = 0
        self.is_closed = False
        self.is_over_memory = False
        self._measured_at = 0.0
        self.kept = KeptSlots(max(settings.concurrency // 4, 1))

    @property
    def free(self) -> int:
        if self.is_closed or self.is_over_memory:
            return 0
        return max(self.unused - self.kept.count(), 0)

    @property
    def unused(self) -> int:
        """A handler that has waited may go on, even when no new one may start."""
        # A waiting handler that is cancelled does not wait for a slot to unwind in.
        return max(self._settings.concurrency - self._used - self.lent, 0)

    @property
    def has_room_to_lend(self) -> bool:
        """Half of them are left for the queue, where other workers get their share."""
        is_open = not (self.is_closed or self.is_over_memory)
        return is_open and self._used < self._settings.concurrency / 2

    @property
    def _used(self) -> int:
        return self.in_flight + self.opening - min(len(self.waiting), _MOST_WAITING)

    @property
    def most_threads(self) -> int:
        return self.in_flight - self._threadless

    @property
    def is_crowded(self) -> bool:
        return len(self.waiting) >= _CROWD

    def vacate(self, attempt: AttemptState, *, has_thread: bool) -> None:
        self.waiting[attempt] = has_thread
        self._threadless += not has_thread

    def occupy(self, attempt: AttemptState) -> None:
        self._threadless -= not self.waiting.pop(attempt, True)

    def reserve(self, cached: CachedRun, tickets: Sequence[Ticket]) -> None:
        """In place of those that the run had reserved before."""
        self.opening += len(tickets) - len(cached.opening)
        cached.opening = tickets

    def measure_memory(self) -> None:
        limit = self._settings.max_memory
        if limit is None or time.monotonic() < self._measured_at + _MEMORY_CHECK_SECONDS:
            return
        import psutil  # Late, since most workers have no limit.

        used, self._measured_at = psutil.Process().memory_info().rss, time.monotonic()
        if used > limit and not self.is_over_memory:
            logger.warning("Taking no new work: %d bytes are in use, of %d allowed.", used, limit)
        self.is_over_memory = used > limit


def has_had_its_turn(cached: CachedRun, now: float) -> bool:
    """A run keeps its slots from step to step, but a long loop must let waiting work in."""
    if cached.claimed or not cached.streak:
        cached.streak, cached.streak_began_at = 0, now
    return cached.streak >= _MAX_STREAK or now > cached.streak_began_at + _MAX_STREAK_SECONDS


def keep_its_place(cached: CachedRun, write: Write) -> None:
    """A run that gives way to other tenants goes on in its own tenant's next turn, for a while."""
    if rows := work_queue.ready_rows(write, cached.id):
        cached.places_kept = (cached.places_kept + 1) % _MAX_PLACES_KEPT
        work_queue.put_first(rows if cached.places_kept else ())


class IsolatedTasks:
    """Which of the tasks that were lost with a worker this one can take on, in one round."""

    def __init__(self, cache: RunCache) -> None:
        self._cache = cache

    def has_room(self, isolation: Isolation) -> bool:
        return not isolation or isolation.may_join(self._strictest)

    def add(self, isolation: Isolation) -> None:
        self._strictest = max(self._strictest, isolation)

    @cached_property
    def _strictest(self) -> Isolation:
        """A handler that has timed out may never return, so it keeps nobody waiting."""
        tickets: list[Ticket] = []
        for cached in self._cache.in_hand.values():
            tickets += cached.opening
            tickets += [each.ticket for each in cached.attempts.values() if not each.is_cancelled]
        return max((ticket.isolation for ticket in tickets), default=Isolation.NONE)
