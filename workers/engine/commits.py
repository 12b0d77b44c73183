"""Committing a round's decisions together, and acting on the verdict for each.

A run whose write is refused is caught up and decided again; its handlers are never run again for
that. That happens in a later round, and not in `Writer.tries`, so that it holds up no other run.
"""

import time
from dataclasses import dataclass, field

from ...domain.errors import DatabaseUnavailableError
from ...infrastructure import tracing
from ...infrastructure.commit.writer import Verdict, Writer
from ...infrastructure.database.cut_short import WriteKeptOutError, WriteTooLargeError
from ...infrastructure.database.writes import Conflict
from ..handlers.attempt import Attempt
from ..telemetry import logs
from . import large_writes
from .agenda import Agenda
from .claims import Claims
from .decisions import Decision
from .late_settlements import LateSettlements
from .open_attempts import OpenAttempts
from .parking import Parking
from .run_cache import CachedRun, RunCache
from .settings import Settings

_HOLD_RETRY_SECONDS = 0.02
_CATCH_UP_PAUSE_SECONDS = 0.05
_MAX_CONFLICT_PAUSE_SECONDS = 0.02


@dataclass(slots=True)
class Committer:
    _writer: Writer
    _settings: Settings
    _cache: RunCache
    _agenda: Agenda
    _claims: Claims
    _parking: Parking
    _attempts: OpenAttempts
    _late: LateSettlements
    uncommitted: list[Decision] = field(default_factory=list)

    def commit(self, began: float) -> None:
        """`began` is when their round did. Those that met an outage stay uncommitted."""
        decisions = self.uncommitted
        writing = [decision for decision in decisions if decision.write.rows]
        verdicts: dict[str, Verdict] = {}
        if writing:
            answers = self._writer.commit_each([decision.write for decision in writing])
            verdicts = {d.cached.id: answer for d, answer in zip(writing, answers, strict=True)}
        # After a long stall, another worker may have taken over what was just opened.
        is_prompt = time.monotonic() - began < self._settings.lease_seconds / 2
        self.uncommitted, outage, opened = [], None, list[Attempt]()
        for decision in decisions:
            match verdict := verdicts.get(decision.cached.id):
                case None:
                    opened += self._confirm(decision, is_prompt=is_prompt)
                case Conflict():
                    self._retry(decision.cached, verdict)
                case WriteKeptOutError():
                    self._parking.put_off(decision.cached, decision, verdict)
                case WriteTooLargeError() if not decision.cached.abort:
                    self._lighten(decision, verdict)
                case DatabaseUnavailableError():
                    self.uncommitted.append(decision)
                    outage = verdict
                case _:
                    self._attempts.set_aside(decision.cached, verdict)
        self._attempts.launch(opened)
        if outage:
            raise outage

    def _confirm(self, decision: Decision, *, is_prompt: bool) -> list[Attempt]:
        cached, run = decision.cached, decision.run
        for span in decision.spans:
            tracing.end(span)
        logs.note(run, decision.events)
        cached.claimed -= decision.claimed
        cached.conflicts, cached.backup, cached.share = 0, None, 0
        cached.driver.confirm()
        self._attempts.cancel_closed(cached, run)
        unapplied = cached.reports[len(decision.reports) :]
        cached.reports = [r for r in decision.reports if not r.confirm(run)] + unapplied
        cached.abort = None
        cached.is_heavy &= 0 < len(unapplied) == len(cached.reports)
        opened = self._attempts.open(cached, run, decision.tickets)
        if opened and not is_prompt:
            cached.unlaunched, cached.is_stale, opened = opened, True, []
        if decision.is_awaiting_others and not (unapplied or cached.unlaunched):
            cached.is_stale = True
            self._agenda.add_later(cached, _CATCH_UP_PAUSE_SECONDS)
        elif unapplied or cached.unlaunched or cached.claimed or decision.is_late:
            self._agenda.add(cached)
        elif cached.reports:
            cached.is_stale = True
            self._agenda.add_later(cached, _HOLD_RETRY_SECONDS)
        elif not cached.attempts:
            self._agenda.remove(cached)
            self._cache.release(cached)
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
