"""A worker's rounds. Each takes every run that needs attention through the same five steps:

    claim -> load -> decide -> commit -> launch

One commit serves the whole round. The commit that ends an attempt also opens the run's next, so
a run stays with its worker, and a handler starts only after its predecessor is durable. A run
whose write is refused is caught up and decided again; its handlers are never run again for that.
"""

import time
from collections.abc import Sequence
from datetime import datetime

from ..application.core import Core
from ..domain.abilities import Abilities
from ..domain.commands import attempts
from ..domain.errors import DatabaseError, DatabaseUnavailableError
from ..domain.gauges import Gauges
from ..domain.run import Run
from ..infrastructure import lanes, meters
from ..infrastructure.mapper import DamagedStreamError
from ..infrastructure.writer import Verdict
from ..infrastructure.writes import Objection, Stored, turn_after
from . import journal, ticks
from .agenda import Agenda
from .attempt import Attempt
from .claims import Claims
from .decisions import Decider, Decision
from .launcher import Launcher
from .residents import Resident, Residents
from .settings import Settings
from .slots import Slots, has_had_its_turn
from .suspects import Suspects

_LEAST_RUNS_PER_ROUND = 32
_HOLD_RETRY_SECONDS = 0.02
_MAX_CONFLICT_PAUSE_SECONDS = 0.02


class Engine:
    def __init__(self, app: Core, settings: Settings, launcher: Launcher) -> None:
        self._app = app
        self._store = app._store
        self._settings = settings
        self._launcher = launcher
        self.residents = Residents()
        self.slots = Slots(settings)
        self.agenda = Agenda(self.residents, self.slots)
        self.claims = Claims(self._store.database, settings)
        self._in_doubt: list[Decision] = []
        self._most_per_round = max(settings.concurrency // 2, _LEAST_RUNS_PER_ROUND)

    def next_round_at(self) -> float:
        if self._in_doubt:
            return 0.0
        return (
            float("inf")
            if self.slots.is_closed
            else self.claims.due_at(self.slots.free, is_busy=False)
        )

    def round(self, abilities: Abilities) -> bool:
        """Returns whether there was anything to do."""
        began = time.monotonic()
        if self._in_doubt:  # The very same writes go again, since the first may have landed.
            self._commit(self._in_doubt, began=0.0)
        gauges = Gauges(lambda name: meters.read(self._store.database, name).reading)
        has_claimed = self._claim(abilities, gauges)
        if not self.agenda.due:
            return has_claimed
        self._load()
        suspects = Suspects(self.residents)
        decider = Decider(self._app, abilities, gauges, self.claims.paused_queues, suspects)
        decisions = self._decide(decider)
        self._commit(decisions, began)
        return has_claimed or any(decision.write.rows for decision in decisions)

    def is_working(self) -> bool:
        """Whether anything is in flight that matters, which a handler that timed out does not."""
        return any(map(_is_working, self.residents.in_hand.values()))

    def abandon_all(self) -> None:
        for resident in self.residents.in_hand.values():
            self._abandon(resident)
        self.residents.forget_cached()

    def _claim(self, abilities: Abilities, gauges: Gauges) -> bool:
        self.slots.measure_memory()
        if self.slots.is_over_memory:
            self.residents.forget_cached()
        due = self.agenda.due.values()
        free = max(self.slots.free - sum([resident.share for resident in due]), 0)
        if self.slots.is_closed or time.monotonic() < self.claims.due_at(free, is_busy=bool(due)):
            return False
        claim = self.claims.take(free, abilities, gauges, Suspects(self.residents))
        taken = claim.taken
        with_letters = {stream_id for stream_id, slot in taken if slot.startswith(lanes.LETTER)}
        for stream_id, slot in taken:
            if slot != lanes.TICK and not slot.startswith(lanes.LETTER):
                resident = self.residents.take(stream_id)
                resident.claimed.add(slot)
                resident.share += 1
                resident.is_stale = True
                self.agenda.add(resident)
        for stream_id, slot in taken:
            if slot == lanes.TICK:
                try:
                    ticks.tick(stream_id, self._store, self._app._catalog)
                except DamagedStreamError as error:
                    journal.set_aside(stream_id, error)
        if with_letters:
            self.claims.is_hinted = True
            self._app._inbox.absorb_readable(with_letters)
        self._load_new(claim.firsts)
        return bool(taken)

    def _load_new(self, firsts: Sequence[Stored]) -> None:
        for run_id, tracked in self._store.runs.newly_dispatched(firsts).items():
            if (new := self.agenda.due.get(run_id)) and new.tracked is None and not new.attempts:
                new.tracked, new.is_stale = tracked, False

    def _load(self) -> None:
        stale = [r for r in self.agenda.due.values() if r.is_stale or r.is_contended]
        found = self._store.runs.get_many({r.id: r.tracked for r in stale}) if stale else {}
        for resident in stale:
            tracked = found.get(resident.id)
            if tracked is None or isinstance(tracked, DatabaseError):
                self._set_aside(resident, tracked)
                continue
            resident.tracked, resident.is_stale = tracked, False
            self._cancel_closed(resident, tracked.run)
            if resident.unlaunched:
                self._launch(resident.unlaunched)
                resident.unlaunched = []

    def _decide(self, decider: Decider) -> list[Decision]:
        due, decisions = list(self.agenda.due.values()), list[Decision]()
        # Half of a full worker's runs at a time: the other half's handlers run during the commit.
        due, others = due[: self._most_per_round], due[self._most_per_round :]
        free, now, ticked = self.slots.free, self._store.clock.now(), time.monotonic()
        promised = sum([resident.share for resident in due + others])
        for resident in due:
            promised -= resident.share
            must_yield = has_had_its_turn(resident, ticked) and self.claims.has_backlog
            slots = 0 if must_yield else min(max(free - promised, resident.share), free)
            try:
                decisions.append(decision := self._decide_for(resident, decider, now, slots))
            except DatabaseUnavailableError:
                resident.drop_execution()  # It stopped at a point from which it cannot go back.
                for undecided in due[: due.index(resident) + 1]:
                    undecided.roll_back()
                raise
            except Exception as error:  # noqa: BLE001 (one run's trouble must not stop the others)
                self._set_aside(resident, error)
            else:
                free -= len(decision.tickets)
        self.agenda.due = {resident.id: resident for resident in others}
        return decisions

    def _decide_for(
        self, resident: Resident, decider: Decider, now: datetime, slots: int
    ) -> Decision:
        tracked = resident.tracked
        assert tracked is not None
        resident.backup = tracked.copy() if resident.is_contended else None
        decision = decider.decide(resident, tracked.edit().at(now), slots)
        if decision.run.new_events or resident.claimed:
            turn = turn_after(resident.conflicts, self._settings.id, now.timestamp())
            lease = self._settings.lease_seconds
            decision.events = tracked.save(
                decision.write, claimed=resident.claimed, lease_seconds=lease, turn=turn
            )
        return decision

    def _commit(self, decisions: list[Decision], began: float) -> None:
        writing = [decision for decision in decisions if decision.write.rows]
        verdicts: dict[str, Verdict] = {}
        if writing:
            answers = self._store.writer.commit_each([decision.write for decision in writing])
            verdicts = {d.resident.id: answer for d, answer in zip(writing, answers, strict=True)}
        # After a long stall, another worker may have taken over what was just opened.
        is_prompt = time.monotonic() - began < self._settings.lease_seconds / 2
        self._in_doubt, outage, opened = [], None, list[Attempt]()
        for decision in decisions:
            match verdict := verdicts.get(decision.resident.id):
                case None:
                    opened += self._confirm(decision, is_prompt=is_prompt)
                case Objection():
                    self._retry(decision.resident, verdict)
                case DatabaseUnavailableError():
                    self._in_doubt.append(decision)
                    outage = verdict
                case _:
                    self._set_aside(decision.resident, verdict)
        self._launch(opened)
        if outage:
            raise outage

    def _confirm(self, decision: Decision, *, is_prompt: bool) -> list[Attempt]:
        resident, run = decision.resident, decision.run
        journal.note(decision)
        resident.claimed.clear()
        resident.conflicts, resident.backup, resident.share = 0, None, 0
        if resident.execution:
            resident.execution.confirm()
        self._cancel_closed(resident, run)
        unapplied = resident.reports[len(decision.reports) :]
        resident.reports = [r for r in decision.reports if not r.confirm(run)] + unapplied
        opened = self._open(resident, run, decision.tickets)
        if opened and not is_prompt:
            resident.unlaunched, resident.is_stale, opened = opened, True, []
        if unapplied or resident.unlaunched:
            self.agenda.add(resident)
        elif resident.reports:
            resident.is_stale = True
            self.agenda.add_later(resident, _HOLD_RETRY_SECONDS)
        elif not resident.attempts:
            self.agenda.remove(resident)
            self.residents.release(resident)
        return opened

    def _open(self, resident: Resident, run: Run, tickets: list[attempts.Ticket]) -> list[Attempt]:
        opened = []
        for ticket in tickets:
            if visit := attempts.open_visit(run, ticket):
                invocation = resident.invocation(visit)
                handler = self._app._registry.handlers[visit.call(ticket.task).handler]
                opened.append(Attempt(run, visit, ticket, handler, invocation, self.agenda.send))
                resident.attempts[ticket.token] = opened[-1]
        resident.streak = resident.streak + len(opened) if resident.attempts else 0
        self.slots.in_flight += len(opened)
        return opened

    def _launch(self, opened: list[Attempt]) -> None:
        for attempt in opened:
            if attempt.timeout:
                self.agenda.time_out(attempt, attempt.timeout)
        self._launcher.launch(opened, self.slots.in_flight)

    def _cancel_closed(self, resident: Resident, run: Run) -> None:
        for attempt in resident.attempts.values():
            if not attempts.open_visit(run, attempt.ticket):
                self._launcher.cancel(attempt)

    def _retry(self, resident: Resident, objection: Objection) -> None:
        resident.conflicts += 1
        resident.is_contended = True
        resident.roll_back()
        if objection.kind == "queue":
            self.claims.paused_queues.add(objection.subject)
        pause = min(0.001 * max(resident.conflicts - 3, 0), _MAX_CONFLICT_PAUSE_SECONDS)
        self.agenda.add_later(resident, pause)

    def _set_aside(self, resident: Resident, error: Exception | None) -> None:
        """Its work comes due again when the claim or the lease runs out."""
        if error:
            journal.set_aside(resident.id, error)
        self._abandon(resident)
        self.agenda.remove(resident)
        self.residents.release(resident)

    def _abandon(self, resident: Resident) -> None:
        for attempt in resident.attempts.values():
            self._launcher.cancel(attempt)
        for report in resident.reports:
            report.abandon()
        self.slots.in_flight -= len(resident.unlaunched)
        resident.tracked, resident.reports, resident.unlaunched = None, [], []
        resident.drop_execution()


def _is_working(resident: Resident) -> bool:
    if resident.reports or resident.claimed or resident.tracked is None:
        return True
    draining = resident.tracked.run.progress.draining
    return any(not a.is_cancelled or token in draining for token, a in resident.attempts.items())
