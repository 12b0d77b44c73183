"""What needs the engine's attention, and when."""

import time
from collections.abc import Callable
from queue import Empty, SimpleQueue

from ...infrastructure.event_log.run_repository import Runs
from ..handlers.attempt import Attempt
from ..handlers.reports import Report, Timeout
from .claims import POLL_SECONDS
from .run_cache import CachedRun, RunCache
from .slots import Slots

_LEAST_SECONDS_BETWEEN_CHECKS = 0.05
_SECONDS_BETWEEN_CHECKS_PER_RUN = 250e-6


class Agenda:
    def __init__(
        self, cache: RunCache, slots: Slots, abandon: Callable[[Report], None], runs: Runs
    ) -> None:
        self._runs = runs
        self._abandon = abandon
        self._cache = cache
        self._slots = slots
        self._inbox: SimpleQueue[Report | None] = SimpleQueue()
        self._is_abandoned = False
        self.is_idle = False
        """Whether the engine is waiting, with no run to attend to."""
        self.due: dict[str, CachedRun] = {}
        self._later: dict[str, tuple[float, CachedRun]] = {}
        self._deadlines: dict[Attempt, float] = {}
        self.checks = 0
        """How many times the runs in hand have been checked for news."""
        self._earliest_check_at = time.monotonic() + _LEAST_SECONDS_BETWEEN_CHECKS
        self._check_at = time.monotonic() + POLL_SECONDS

    def send(self, report: Report | None) -> None:
        """Any thread may call this. None only wakes the engine."""
        if report and self._is_abandoned:
            self._abandon(report)
        else:
            self._inbox.put(report)

    def add(self, cached: CachedRun) -> None:
        if not cached.is_busy:
            self.due[cached.id] = cached
        if self._later:
            self._later.pop(cached.id, None)

    def catch_up(self, cached: CachedRun) -> None:
        cached.is_stale = True
        self.add(cached)

    def add_later(self, cached: CachedRun, seconds: float) -> None:
        self._later[cached.id] = time.monotonic() + seconds, cached

    def remove(self, cached: CachedRun) -> None:
        self.due.pop(cached.id, None)
        self._later.pop(cached.id, None)

    def put_slow_runs_last(self) -> None:
        self.due = dict(sorted(self.due.items(), key=lambda item: item[1].is_slow))

    def time_out(self, attempt: Attempt, seconds: float) -> None:
        self._deadlines[attempt] = time.monotonic() + seconds

    def check_soon(self) -> None:
        """Somewhere an attempt was closed from outside, and it may be one of ours."""
        self._check_at = min(self._check_at, self._earliest_check_at)
        self.send(None)

    def collect(self, until: float, *, least_due: float) -> None:
        """Take in all that has happened. With fewer runs due, first wait for news or `until`."""
        wait = 0.0
        if len(self.due) < least_due:
            times = [until, self._check_at, *self._deadlines.values()]
            wait = min(times + [at for at, _ in self._later.values()]) - time.monotonic()
        self.is_idle = wait > 0 and not self.due
        try:
            report = self._inbox.get(timeout=wait) if wait > 0 else None
        except Empty:
            report = None
        self.is_idle = False
        self._receive(report)
        for _ in range(self._inbox.qsize()):
            self._receive(self._inbox.get())
        self._follow_the_clock(time.monotonic())

    def abandon_late_reports(self) -> None:
        """The engine has stopped. A handler that outlives it must not wait for an answer."""
        self._is_abandoned = True
        while not self._inbox.empty():
            if report := self._inbox.get():
                self._abandon(report)

    def _receive(self, report: Report | None) -> None:
        if report is None:
            return
        attempt = report.attempt
        cached = self._cache.take(attempt.run_id)
        cached.reports.append(report)
        self.add(cached)
        if report.is_last:
            cached.attempts.pop(attempt.ticket.token, None)
            cached.share += 1
            self._slots.in_flight -= 1
            self._slots.occupy(attempt)
            self._deadlines.pop(attempt, None)  # type: ignore[call-overload]

    def _follow_the_clock(self, now: float) -> None:
        for attempt in [attempt for attempt, at in self._deadlines.items() if at <= now]:
            del self._deadlines[attempt]
            attempt.close_with(Timeout(attempt))
        for cached in [cached for at, cached in self._later.values() if at <= now]:
            self.add(cached)
        if now >= self._check_at:
            self._check(now)

    def _check(self, now: float) -> None:
        """A run whose handlers are at work is decided again only if its stream has grown."""
        in_hand, versions = self._cache.in_hand, {}
        pause = max(len(in_hand) * _SECONDS_BETWEEN_CHECKS_PER_RUN, _LEAST_SECONDS_BETWEEN_CHECKS)
        self._earliest_check_at, self._check_at = now + pause, now + POLL_SECONDS
        self.checks += 1
        for cached in in_hand.values():
            if cached.tracked and cached.attempts and not (cached.is_busy or cached.is_stale):
                versions[cached.id] = cached.tracked.run.version
            elif cached.is_stale or not cached.waiting:
                self.catch_up(cached)
        for run_id in sorted(self._runs.moved_on(versions)) if versions else ():
            self.catch_up(in_hand[run_id])
