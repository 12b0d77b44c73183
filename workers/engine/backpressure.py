"""Bounding a worker's memory by bytes. Slots bound it only by count.

A run with a large state, result or load is charged for it while it is in hand. It waits in line to
start a handler until its charge fits, and its result waits until the commits before it have gone.
Small runs are never charged, and never wait.
"""

import time
from bisect import insort
from collections.abc import Callable, Container
from dataclasses import replace
from typing import NamedTuple

from ...domain.scheduling.due_work import Capabilities, task_handler
from ...infrastructure.commit.writer import LARGE_BYTES
from .agenda import Agenda
from .run_cache import CachedRun, RunCache
from .settings import Settings
from .slots import Slots, has_had_its_turn

_LEAST_LIMIT_BYTES = 256 * 2**20
_LIMIT_BYTES_PER_SLOT = 2 * 2**20
_BYTES_PER_SECOND_OF_YIELDING = 2**20
_COPIES_OF_A_VALUE = 2  # The run's own, and its handler's.


class _Waiting(NamedTuple):
    place: float
    cached: CachedRun
    size: int


class Backpressure:
    def __init__(self, settings: Settings, cache: RunCache, slots: Slots, agenda: Agenda) -> None:
        self._most_waiting = settings.concurrency
        self._cache = cache
        self._slots = slots
        self._agenda = agenda
        self._limit = _limit_for(settings)
        self._charged: dict[CachedRun, None] = {}
        self._total = 0
        self._expected = slots.result_sizes
        self._starts: list[_Waiting] = []
        self._results: list[_Waiting] = []

    def claimable(self, capabilities: Capabilities) -> Capabilities:
        """With the line full, more work of the same handlers is left to other workers."""
        if len(self._starts) < self._most_waiting:
            return capabilities
        waiting = {name for each in self._starts for name in _claimed_handlers(each.cached)}
        return replace(capabilities, handlers=capabilities.handlers - waiting)

    def delays(self, cached: CachedRun, can_commit: Callable[[], bool]) -> bool:
        """Whether the run was put in line, and so is not to be decided now."""
        if cached.reports:
            return self._delays_result(cached, can_commit)
        return self.delays_start(cached, _state_size(cached))

    def delays_start(self, cached: CachedRun, state_size: int) -> bool:
        """A run that has anything else to see to is never put in line."""
        if (state_size < LARGE_BYTES and not self._expected) or cached.charge:
            return False
        if cached.attempts or cached.reports or not (handlers := _claimed_handlers(cached)):
            return False
        size = max(self._need(state_size, name) for name in handlers)
        if size < LARGE_BYTES:
            return False
        if self._fits(cached, size) and not self._starts:
            self._set_charge(cached, size)
            return False
        self._line_up(self._starts, cached, size, time.monotonic())
        return True

    def _delays_result(self, cached: CachedRun, can_commit: Callable[[], bool]) -> bool:
        """Its write would be one more copy of its results."""
        size = 0
        for report in cached.reports:
            size += (each := report.size)
            if each >= LARGE_BYTES:
                self._expected[report.attempt.handler.name] = each
            elif each and self._expected:
                self._expected.pop(report.attempt.handler.name, None)
        if size < LARGE_BYTES or can_commit():
            return False
        self._set_charge(cached, max(size, cached.charge))
        self._line_up(self._results, cached, size, cached.reports[0].made_at)
        return True

    def startable(self, cached: CachedRun, handlers: frozenset[str]) -> Container[str]:
        """Those for which there is room. Its other tasks go back to the queue."""
        if not self._total:
            return handlers
        state_size = _values_size(cached)
        must_yield = bool(self._starts) and self._must_yield(cached)
        return handlers.difference(
            name
            for name in (handlers if state_size >= LARGE_BYTES else [*self._expected])
            if must_yield or not self._fits(cached, self._need(state_size, name))
        )

    def charge(self, cached: CachedRun) -> None:
        """After a decision: for its values, and for what its handlers will return."""
        is_small = _state_size(cached) < LARGE_BYTES and not (self._expected or cached.charge)
        if is_small or cached.tracked is None:
            return
        handlers = [
            step_run.call(index).handler
            for step_run in cached.tracked.run.progress.step_runs.running()
            for index in step_run.running
        ]
        size = self._need(_values_size(cached))
        size += sum(self._need(0, name) for name in handlers)
        self._set_charge(cached, size if size >= LARGE_BYTES else 0)

    def release(self, can_commit: Callable[[], bool]) -> bool:
        """Let go on those that can. Returns whether that made room in the line for more claims."""
        if not (self._total or self._starts):
            return False
        in_hand, was_full = self._cache.in_hand, len(self._starts) >= self._most_waiting
        for cached in [each for each in self._charged if in_hand.get(each.id) is not each]:
            self._set_charge(cached, 0)
        if self._results and can_commit():
            self._let_go(self._results.pop(0).cached)
        while self._starts and (self._slots.is_closed or self._fits(*self._starts[0][1:])):
            _, cached, size = self._starts.pop(0)
            self._set_charge(cached, size)
            self._let_go(cached)
        for waiting in [each for each in self._starts if not _claimed_handlers(each.cached)]:
            self._starts.remove(waiting)
            self._let_go(waiting.cached)
        return was_full and len(self._starts) < self._most_waiting

    def _must_yield(self, cached: CachedRun) -> bool:
        """To another tenant in line at once, as it would give up a slot. To its own, in time."""
        if has_had_its_turn(cached, time.monotonic()):
            return True
        tenants = {_source_of(each.cached)[0] for each in self._starts}
        return not cached.claimed and bool(tenants - {_source_of(cached)[0]})

    def _need(self, state_size: int, handler: str = "") -> int:
        state_size = state_size if state_size >= LARGE_BYTES else 0
        return _COPIES_OF_A_VALUE * (state_size + self._expected.get(handler, 0))

    def _fits(self, cached: CachedRun, size: int) -> bool:
        """What is too large for the limit goes alone. What a run has been charged, it keeps."""
        others = self._total - cached.charge
        return size <= cached.charge or not others or others + size <= self._limit

    def _set_charge(self, cached: CachedRun, size: int) -> None:
        self._total += size - cached.charge
        cached.charge = size
        if size:
            self._charged[cached] = None
        else:
            self._charged.pop(cached, None)

    def _line_up(self, line: list[_Waiting], cached: CachedRun, size: int, since: float) -> None:
        cached.is_busy = True
        self._agenda.remove(cached)
        # What the same tenant's workflow has in line counts too, so that others are served in turn.
        source = _source_of(cached)
        ahead = sum([each.size for each in line if _source_of(each.cached) == source])
        waiting = _Waiting(place_in_line(since, ahead + size), cached, size)
        insort(line, waiting, key=lambda each: each.place)

    def _let_go(self, cached: CachedRun) -> None:
        cached.is_busy = False
        self._agenda.add(cached)


def place_in_line(since: float, size: int) -> float:
    """The smaller goes first, but a large one is passed only for so long."""
    return since + size / _BYTES_PER_SECOND_OF_YIELDING


def _limit_for(settings: Settings) -> int:
    by_slots = settings.concurrency * _LIMIT_BYTES_PER_SLOT
    return max(_LEAST_LIMIT_BYTES, by_slots, (settings.max_memory or 0) // 2)


def _source_of(cached: CachedRun) -> tuple[str | None, str]:
    run = cached.tracked.run if cached.tracked else None
    return (run.progress.origin.routing.tenant, run.definition.name) if run else (None, "")


def _state_size(cached: CachedRun) -> int:
    return cached.tracked.run.progress.state.contents_size if cached.tracked else 0


def _values_size(cached: CachedRun) -> int:
    """The results that it has just been given may be in its state too."""
    return max(_state_size(cached), sum([report.size for report in cached.reports]))


def _claimed_handlers(cached: CachedRun) -> list[str]:
    """None, if it was claimed for anything but its tasks."""
    names = [task_handler(slot) for slot in cached.claimed]
    return [name for name in names if name] if all(names) else []
