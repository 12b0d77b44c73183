"""The attempts that a worker has opened: starting their handlers, and letting go of them."""

from dataclasses import dataclass

from ...application.runtime import Runtime
from ...domain.commands import attempts
from ...domain.run.aggregate import Run
from ...infrastructure.chunks.writer import ChunkWriter
from ..handlers.attempt import Attempt
from ..handlers.launcher import Launcher
from ..telemetry import logs
from .agenda import Agenda
from .late_settlements import LateSettlements
from .run_cache import CachedRun, RunCache
from .slots import Slots
from .waiting_room import WaitingRoom


@dataclass(slots=True)
class OpenAttempts:
    _runtime: Runtime
    _launcher: Launcher
    _cache: RunCache
    _slots: Slots
    _agenda: Agenda
    _late: LateSettlements
    _chunks: ChunkWriter
    _room: WaitingRoom

    def open(self, cached: CachedRun, run: Run, tickets: list[attempts.Ticket]) -> list[Attempt]:
        opened = []
        for ticket in tickets:
            if step_run := attempts.open_step_run(run, ticket):
                invocation = cached.invocation(step_run)
                handler = self._runtime.registry.handlers[step_run.call(ticket.task).handler]
                opened.append(
                    Attempt(
                        run,
                        step_run,
                        ticket,
                        handler,
                        self._runtime.registry.middleware,
                        invocation,
                        self._agenda.send,
                        self._chunks,
                        self._slots.result_sizes,
                        self._runtime.database,
                    )
                )
                opened[-1].is_charged = cached.charge > 0
                cached.attempts[ticket.token] = opened[-1]
        cached.streak = cached.streak + len(opened) if cached.attempts else 0
        self._slots.in_flight += len(opened)
        return opened

    def launch(self, opened: list[Attempt]) -> None:
        for attempt in opened:
            if attempt.timeout:
                self._agenda.time_out(attempt, attempt.timeout)
        self._launcher.launch(opened, self._slots.most_threads)

    def cancel_closed(self, cached: CachedRun, run: Run) -> None:
        for attempt in cached.attempts.values():
            if not attempts.open_step_run(run, attempt.ticket):
                self._launcher.cancel(attempt)

    def set_aside(self, cached: CachedRun, error: BaseException | None) -> None:
        """Its work comes due again when the claim or the lease runs out."""
        if error is not None:
            logs.set_aside(cached.id, error)
        self.abandon(cached)
        cached.claimed.clear()
        self._agenda.remove(cached)
        self._cache.release(cached)

    def abandon(self, cached: CachedRun) -> None:
        for attempt in cached.attempts.values():
            self._launcher.cancel(attempt)
        for report in (*cached.reports, *self._room.evict(cached)):
            self._late.abandon(report)
        self._slots.in_flight -= len(cached.unlaunched)
        cached.tracked, cached.reports, cached.unlaunched = None, [], []
        self._cache.drop_function(cached)
