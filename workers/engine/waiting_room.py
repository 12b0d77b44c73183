"""The handlers that wait for room in a budget. They take no slot, and no part in any round.

One whose wait may be over is given the next free slot, before any other work, and its request is
then decided again.
"""

import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from ...domain.budgets.deadlocks import Way, WayOut
from ...domain.run import places
from ...domain.run.aggregate import Run
from ...infrastructure.store import Store
from ..handlers.attempt import Attempt
from ..handlers.placements import Recall, Request
from ..handlers.reports import AttemptState, Report
from .agenda import Agenda
from .line_watch import LineWatch, Wait
from .run_cache import CachedRun, RunCache
from .slots import Slots


class _Waiter(NamedTuple):
    cached: CachedRun
    request: Request
    lines: list[str]


class WaitingRoom:
    def __init__(
        self, store: Store, cache: RunCache, slots: Slots, agenda: Agenda, concurrency: int
    ) -> None:
        self._cache = cache
        self._slots = slots
        self._agenda = agenda
        self._watch = LineWatch(store.database, cache, concurrency, partial(agenda.send, None))
        self._waiters: dict[Wait, _Waiter] = {}
        self._called: dict[Wait, WayOut | None] = {}
        self._checks_seen = 0

    @property
    def due_at(self) -> float:
        if not self._waiters:
            return float("inf")
        if self._called and self._slots.unused > 0:
            return 0.0
        return self._watch.due_at if self._checks_seen == self._agenda.checks else 0.0

    def look(self) -> None:
        if not self._waiters:
            return
        if self._checks_seen != self._agenda.checks:
            self._checks_seen = self._agenda.checks
            self._watch.touch_all()
        if time.monotonic() >= self._watch.due_at:
            for run_id in self._watch.changed_elsewhere():
                if cached := self._cache.in_hand.get(run_id):
                    self._agenda.catch_up(cached)
            for wait, way_out in self._watch.look():
                if wait in self._waiters:
                    self._called[wait] = way_out
        for wait in sorted(self._called, key=lambda wait: self._waiters[wait].request.asked_at):
            if self._slots.unused > 0 or self._has_slot(self._waiters[wait].request.attempt):
                self._resume(wait)

    def hand_over(self, *, is_urgent: bool) -> None:
        """The worker is stopping. A handler that has spent nothing can as well wait on another.

        While other handlers run here, they may yet make room for it.
        """
        is_idle = self._slots.in_flight == len(self._slots.waiting) and not self._agenda.due
        if not (is_urgent or (is_idle and not self._called and self._watch.is_quiet)):
            return
        for wait, waiter in list(self._waiters.items()):
            if not waiter.request.attempt.holds:
                self._called[wait] = WayOut(Way.HANDOVER, [])
                self._resume(wait)

    def keep_uncalled(
        self, run: Run, opened: list[Attempt], launch: Callable[..., None]
    ) -> tuple[list[Attempt], list[Report]]:
        """The attempts to launch now, and the requests of those that begin by waiting."""
        by_token, recalls = {attempt.ticket.token: attempt for attempt in opened}, list[Report]()
        for number, hold in run.progress.waiting_holds.items():
            if attempt := by_token.pop(hold.token, None):
                recall = Recall(
                    attempt,
                    hold.amount,
                    partial(launch, [attempt]),
                    self._agenda.send,
                    asked_at=hold.asked_at,
                    queued=number,
                )
                recalls.append(recall)
        return list(by_token.values()), recalls

    def follow(self, cached: CachedRun, run: Run, waiting: list[Report]) -> None:
        """A decision for the run is durable, and has left these requests waiting."""
        if not (waiting or self._waiters):
            return
        for request in waiting:
            assert isinstance(request, Request)
            self._admit(cached, run, request)
        self._watch.touch(run)
        for number, request in list(cached.waiting.items()):
            if request.is_withdrawn or number not in run.progress.waiting_holds:
                self._resume((cached.id, number))
        for request in cached.waiting.values():
            if self._has_slot(attempt := request.attempt) and not _is_at_work(attempt):
                has_thread = not (isinstance(request, Recall) or attempt.handler.is_async)
                self._slots.vacate(attempt, has_thread=has_thread)

    def evict(self, cached: CachedRun) -> list[Request]:
        return [self._remove((cached.id, number)) for number in list(cached.waiting)]

    def _admit(self, cached: CachedRun, run: Run, request: Request) -> None:
        if (hold := run.progress.waiting_holds.get(request.queued)) is None:
            cached.reports.append(request)  # The same decision went on to close its attempt.
            return
        wait, names = (
            (run.id, request.queued),
            [places.line_name(run.id, n) for n in hold.kept_free],
        )
        cached.waiting[request.queued] = request
        self._waiters[wait] = _Waiter(cached, request, names)
        self._watch.add(wait, names, places.line_name(run.id, hold.waits_for))

    def _resume(self, wait: Wait) -> None:
        cached, way_out = self._waiters[wait].cached, self._called.get(wait)
        request = self._remove(wait)
        request.way_out = way_out
        cached.reports.append(request)
        self._agenda.add(cached)

    def _remove(self, wait: Wait) -> Request:
        cached, request, names = self._waiters.pop(wait)
        del cached.waiting[request.queued]
        self._called.pop(wait, None)
        self._watch.remove(wait, names)
        self._slots.occupy(request.attempt)
        return request

    def _has_slot(self, attempt: AttemptState) -> bool:
        return attempt not in self._slots.waiting


def _is_at_work(attempt: AttemptState) -> bool:
    """It asks from several tasks or threads at once, and one of them is inside its hold."""
    return attempt.is_concurrent and bool(attempt.unsettled)
