"""Committing a round's decisions together, and acting on the verdict for each.

A run is busy from its decision until the verdict, and is not decided again meanwhile.

A run whose write is refused is caught up and decided again; its handlers are never run again for
that. That happens in a later round, and not in `Writer.tries`, so that it holds up no other run.
"""

import time
from contextlib import suppress
from dataclasses import dataclass

from ...domain.errors import DatabaseUnavailableError
from ...domain.status import Status
from ...infrastructure import tracing
from ...infrastructure.commit.same_process import SameProcess
from ...infrastructure.database.cut_short import WriteKeptOutError, WriteTooLargeError
from ...infrastructure.database.writes import Conflict
from ..handlers.attempt import Attempt
from ..telemetry import logs
from . import large_writes
from .agenda import Agenda
from .claims import Claims
from .commit_pipeline import CommitPipeline
from .decisions import Decision
from .late_settlements import LateSettlements
from .open_attempts import OpenAttempts
from .run_cache import CachedRun, RunCache
from .settings import Settings
from .slots import Slots
from .stragglers import Stragglers
from .waiting_room import WaitingRoom

_CATCH_UP_PAUSE_SECONDS = 0.05
_MAX_CONFLICT_PAUSE_SECONDS = 0.02


@dataclass(slots=True)
class Committer:
    _pipeline: CommitPipeline
    _settings: Settings
    _cache: RunCache
    _slots: Slots
    _agenda: Agenda
    _claims: Claims
    _stragglers: Stragglers
    _attempts: OpenAttempts
    _late: LateSettlements
    _same_process: SameProcess
    _room: WaitingRoom

    def add(self, decision: Decision) -> None:
        cached = decision.cached
        # Once the write has landed, the same work may be claimed anew before we have the verdict.
        cached.claimed -= decision.claimed
        cached.is_busy = True
        self._slots.reserve(cached, decision.tickets)
        self._agenda.remove(cached)
        self._pipeline.add(decision)

    def commit(self) -> None:
        """Send what can be sent, and act on the verdicts so far. An outage is raised."""
        if self._pipeline.is_empty:
            return
        self._pipeline.send(is_idle=not self._agenda.due)
        outage, opened = None, list[Attempt]()
        for decision, verdict in self._pipeline.take_verdicts():
            cached = decision.cached
            cached.is_busy = False
            self._slots.reserve(cached, ())
            if verdict is None:
                opened += self._confirm(decision)
                continue
            cached.claimed |= decision.claimed
            match verdict:
                case Conflict():
                    self._retry(cached, verdict)
                case WriteKeptOutError():
                    self._stragglers.put_off(cached, decision, verdict)
                case WriteTooLargeError() if not cached.abort:
                    self._lighten(decision, verdict)
                case DatabaseUnavailableError():
                    self.add(decision)  # The very same write goes again: it may have landed.
                    outage = verdict
                case _:
                    self._attempts.set_aside(cached, verdict)
        if opened:
            self._attempts.launch(opened)
        if outage:
            raise outage

    def finish(self) -> None:
        """The engine has stopped. What it had decided is still committed, if that can be done."""
        with suppress(DatabaseUnavailableError):
            while not self._pipeline.is_empty:
                self._pipeline.wait_for_all()
                self.commit()

    def _confirm(self, decision: Decision) -> list[Attempt]:
        cached, run = decision.cached, decision.run
        for span in decision.spans:
            tracing.end(span)
        logs.note(run, decision.events, decision.cost_unit)
        cached.conflicts, cached.backup = 0, None
        cached.share -= decision.share
        cached.driver.confirm()
        self._attempts.cancel_closed(cached, run)
        unapplied = cached.reports[len(decision.reports) :]
        waiting = [report for report in decision.reports if not report.confirm(run)]
        cached.reports = unapplied
        cached.abort = None
        cached.is_heavy &= bool(unapplied)
        opened = self._attempts.open(cached, run, decision.tickets)
        if opened and run.progress.waiting_holds:
            opened, recalls = self._room.keep_uncalled(run, opened, self._attempts.launch)
            waiting += recalls
        self._room.follow(cached, run, waiting)
        # After a long stall, another worker may have taken over what was just opened.
        if opened and time.monotonic() - decision.made_at >= self._settings.lease_seconds / 2:
            cached.unlaunched, cached.is_stale, opened = opened, True, []
        if decision.is_awaiting_others and not (cached.reports or cached.unlaunched):
            cached.is_stale = True
            self._agenda.add_later(cached, _CATCH_UP_PAUSE_SECONDS)
        elif (
            cached.reports
            or cached.claimed
            or decision.is_late
            or (cached.is_stale and cached.attempts)
        ):
            self._agenda.add(cached)
        elif not cached.attempts:
            self._agenda.remove(cached)
            self._cache.release(cached)
            if run.progress.phase is Status.COMPLETED:
                self._same_process.hand_over(run)
        return opened

    def _retry(self, cached: CachedRun, conflict: Conflict) -> None:
        cached.conflicts += 1
        cached.is_contended = True
        cached.roll_back()
        if conflict.kind == "queue":
            self._claims.paused_queues.add(conflict.subject)
        pause = min(0.001 * max(cached.conflicts - 3, 0), _MAX_CONFLICT_PAUSE_SECONDS)
        self._agenda.add_later(cached, pause)

    def _lighten(self, decision: Decision, error: WriteTooLargeError) -> None:
        for report in large_writes.lighten(decision, error):
            self._late.abandon(report)
        decision.cached.roll_back()
        self._agenda.add(decision.cached)
