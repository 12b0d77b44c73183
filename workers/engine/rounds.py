"""A worker's rounds. Each takes every run that needs attention through the same five steps:

    claim -> load -> decide -> commit -> launch

One commit serves the whole round. The commit that ends an attempt also opens the run's next, so
a run stays with its worker, and a handler starts only after its predecessor is durable. A run
whose write is refused is caught up and decided again; its handlers are never run again for that.
That happens in a later round, and not in `Writer.tries`, so that it holds up no other run.
"""

import time
from collections.abc import Sequence
from datetime import datetime

from ...application.runtime import Runtime
from ...domain.commands import attempts
from ...domain.errors import DatabaseError, DatabaseUnavailableError
from ...domain.run.aggregate import Run
from ...domain.run.meter_readings import MeterReadings
from ...domain.scheduling.due_work import Capabilities
from ...infrastructure import tracing
from ...infrastructure.commit.writer import Verdict
from ...infrastructure.database.cut_short import (
    CutShortError,
    WriteKeptOutError,
    WriteTooLargeError,
)
from ...infrastructure.database.writes import Conflict, Stored, turn_after
from ...infrastructure.projections import lanes, meter_table
from ..chores import schedule_ticks
from ..handlers.attempt import Attempt
from ..handlers.launcher import Launcher
from ..telemetry import logs
from . import large_writes, loading
from .agenda import Agenda
from .claims import Claims
from .decisions import Decider, Decision
from .late_settlements import LateSettlements
from .left_behind import LeftBehind
from .parking import Outcome, Parking
from .run_cache import CachedRun, RunCache
from .settings import Settings
from .shifts import Relieved, Shift
from .slots import IsolatedTasks, Slots, has_had_its_turn

_LEAST_RUNS_PER_ROUND = 32
_HOLD_RETRY_SECONDS = 0.02
_CATCH_UP_PAUSE_SECONDS = 0.05
_MAX_CONFLICT_PAUSE_SECONDS = 0.02


class Engine:
    def __init__(self, runtime: Runtime, settings: Settings, launcher: Launcher) -> None:
        self._runtime = runtime
        self._store = runtime.store
        self._settings = settings
        self._launcher = launcher
        self.cache = RunCache()
        self.slots = Slots(settings)
        self._late = LateSettlements(runtime)
        self.agenda = Agenda(self.cache, self.slots, self._late.abandon)
        self.parking = Parking(self.agenda)
        self.claims = Claims(self._store.database, settings)
        self._uncommitted: list[Decision] = []
        self._started_at: datetime | None = None
        self._most_per_round = max(settings.concurrency // 2, _LEAST_RUNS_PER_ROUND)

    def next_round_at(self) -> float:
        if self._uncommitted:
            return 0.0
        return (
            float("inf")
            if self.slots.is_closed
            else self.claims.due_at(self.slots.free, is_busy=False)
        )

    def round(self, capabilities: Capabilities, shift: Shift) -> bool:
        """Returns whether there was anything to do."""
        began = time.monotonic()
        self._unpark()
        if self._uncommitted:  # The very same writes go again, since the first may have landed.
            self._commit(self._uncommitted, began=0.0)
        readings = meter_table.readings(self._store.database)
        has_claimed = self._claim(capabilities, readings)
        if not self.agenda.due:
            return has_claimed
        self._load()
        isolated = IsolatedTasks(self.cache)
        self._started_at = self._started_at or self._store.clock.now()
        decider = Decider(
            self._runtime,
            capabilities,
            readings,
            self.claims.paused_queues,
            isolated,
            shift,
            self._started_at,
        )
        decisions = self._decide(decider)
        self._commit(decisions, began)
        return has_claimed or any(decision.write.rows for decision in decisions)

    def is_working(self) -> bool:
        """Whether anything is in flight that matters, which a handler that timed out does not."""
        return any(map(_is_working, self.cache.in_hand.values()))

    def leave_behind(self, left_behind: LeftBehind) -> None:
        """Called between two shifts. The next one commits what this round had decided."""
        for decision in self._uncommitted if left_behind.cached else ():
            self.agenda.remove(decision.cached)
        self.parking.wait_for(left_behind)

    def unwind(self, shift: Shift) -> None:
        while self.cache.to_unwind:
            driver = self.cache.to_unwind.popleft()
            shift.visit(driver, None, driver.close)
            self._end_if_relieved(shift, None)

    def abandon_all(self) -> None:
        in_hand = self.cache.in_hand.values()
        self.parking.give_up()
        for cached in in_hand:
            self._abandon(cached)
        self.cache.forget_idle()
        self.agenda.abandon_late_reports()
        self._late.wait_for([each for cached in in_hand for each in cached.attempts.values()])

    def _end_if_relieved(self, shift: Shift, outcome: Outcome) -> None:
        if shift.left_behind:
            self.parking.hand_in(shift.left_behind, outcome)
            raise Relieved

    def _unpark(self) -> None:
        for cached, outcome in self.parking.take_ready():
            if isinstance(outcome, Decision):
                self._uncommitted.append(outcome)
            elif outcome is None or isinstance(outcome, DatabaseUnavailableError):
                self.cache.drop_function(cached)
                cached.roll_back()
                self.agenda.add(cached)
            else:
                self._set_aside(cached, outcome)

    def _claim(self, capabilities: Capabilities, readings: MeterReadings) -> bool:
        self.slots.measure_memory()
        if self.slots.is_over_memory:
            self.cache.forget_idle()
        due = self.agenda.due.values()
        free = max(self.slots.free - sum([cached.share for cached in due]), 0)
        if self.slots.is_closed or time.monotonic() < self.claims.due_at(free, is_busy=bool(due)):
            return False
        claim = self.claims.take(free, capabilities, readings, IsolatedTasks(self.cache))
        taken = claim.taken
        with_commands = {stream_id for stream_id, slot in taken if slot.startswith(lanes.INBOX)}
        for stream_id, slot in taken:
            if slot != lanes.TICK and not slot.startswith(lanes.INBOX):
                cached = self.cache.take(stream_id)
                cached.claimed.add(slot)
                cached.share += 1
                cached.is_stale = True
                self.agenda.add(cached)
        for stream_id, slot in taken:
            if slot == lanes.TICK:
                try:
                    schedule_ticks.tick(stream_id, self._runtime)
                except DatabaseUnavailableError:
                    raise
                except DatabaseError as error:
                    logs.set_aside(stream_id, error)
        if with_commands:
            self.claims.is_hinted = True
            self._runtime.inbox.process_readable(with_commands)
        self._load_new(claim.firsts)
        return bool(taken)

    def _load_new(self, firsts: Sequence[Stored]) -> None:
        for run_id, tracked in self._store.runs.newly_dispatched(firsts).items():
            if (new := self.agenda.due.get(run_id)) and new.tracked is None and not new.attempts:
                new.tracked, new.is_stale = tracked, False

    def _load(self) -> None:
        stale = [r for r in self.agenda.due.values() if r.is_stale or r.is_contended]
        found = loading.load(self._store, {r.id: r.tracked for r in stale}) if stale else {}
        for cached in stale:
            tracked = found.get(cached.id)
            if isinstance(tracked, CutShortError):
                self.parking.put_off(cached, None, tracked)
                continue
            if tracked is None or isinstance(tracked, DatabaseError):
                self._set_aside(cached, tracked)
                continue
            cached.tracked, cached.is_stale = tracked, False
            self._cancel_closed(cached, tracked.run)
            if cached.unlaunched:
                self._launch(cached.unlaunched)
                cached.unlaunched = []

    def _decide(self, decider: Decider) -> list[Decision]:
        due, decisions = list(self.agenda.due.values()), self._uncommitted
        # Half of a full worker's runs at a time: the other half's handlers run during the commit.
        due, others = due[: self._most_per_round], due[self._most_per_round :]
        free, now, ticked = self.slots.free, self._store.clock.now(), time.monotonic()
        promised = sum([cached.share for cached in due + others])
        for cached in due:
            promised -= cached.share
            must_yield = has_had_its_turn(cached, ticked) and self.claims.has_backlog
            slots = 0 if must_yield else min(max(free - promised, cached.share), free)
            outcome: Outcome
            try:
                outcome = self._decide_for(cached, decider, now, slots)
            except BaseException as error:  # noqa: BLE001 (one run must not stop the others)
                outcome = error
            self._end_if_relieved(decider.shift, outcome)
            if isinstance(outcome, Decision):
                decisions.append(outcome)
                free -= len(outcome.tickets)
            elif isinstance(outcome, DatabaseUnavailableError):
                self.cache.drop_function(cached)  # It stopped where it cannot go back from.
                for undecided in due[: due.index(cached) + 1]:
                    undecided.roll_back()
                decisions.clear()
                raise outcome
            else:
                self._set_aside(cached, outcome)
        self.agenda.due = {cached.id: cached for cached in others}
        return decisions

    def _decide_for(
        self, cached: CachedRun, decider: Decider, now: datetime, slots: int
    ) -> Decision:
        tracked = cached.tracked
        assert tracked is not None
        cached.backup = tracked.copy() if cached.is_contended else None
        decision = decider.decide(cached, tracked.edit().at(now), slots)
        if decision.run.new_events or decision.claimed:
            turn = turn_after(cached.conflicts, self._settings.id, now.timestamp())
            lease = self._settings.lease_seconds
            decision.events = tracked.save(
                decision.write, claimed=decision.claimed, lease_seconds=lease, turn=turn
            )
        return decision

    def _commit(self, decisions: list[Decision], began: float) -> None:
        writing = [decision for decision in decisions if decision.write.rows]
        verdicts: dict[str, Verdict] = {}
        if writing:
            answers = self._store.writer.commit_each([decision.write for decision in writing])
            verdicts = {d.cached.id: answer for d, answer in zip(writing, answers, strict=True)}
        # After a long stall, another worker may have taken over what was just opened.
        is_prompt = time.monotonic() - began < self._settings.lease_seconds / 2
        self._uncommitted, outage, opened = [], None, list[Attempt]()
        for decision in decisions:
            match verdict := verdicts.get(decision.cached.id):
                case None:
                    opened += self._confirm(decision, is_prompt=is_prompt)
                case Conflict():
                    self._retry(decision.cached, verdict)
                case WriteKeptOutError():
                    self.parking.put_off(decision.cached, decision, verdict)
                case WriteTooLargeError() if not decision.cached.abort:
                    self._lighten(decision, verdict)
                case DatabaseUnavailableError():
                    self._uncommitted.append(decision)
                    outage = verdict
                case _:
                    self._set_aside(decision.cached, verdict)
        self._launch(opened)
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
        self._cancel_closed(cached, run)
        unapplied = cached.reports[len(decision.reports) :]
        cached.reports = [r for r in decision.reports if not r.confirm(run)] + unapplied
        cached.abort = None
        cached.is_heavy &= 0 < len(unapplied) == len(cached.reports)
        opened = self._open(cached, run, decision.tickets)
        if opened and not is_prompt:
            cached.unlaunched, cached.is_stale, opened = opened, True, []
        if decision.is_awaiting_others and not (unapplied or cached.unlaunched):
            cached.is_stale = True
            self.agenda.add_later(cached, _CATCH_UP_PAUSE_SECONDS)
        elif unapplied or cached.unlaunched or cached.claimed or decision.is_late:
            self.agenda.add(cached)
        elif cached.reports:
            cached.is_stale = True
            self.agenda.add_later(cached, _HOLD_RETRY_SECONDS)
        elif not cached.attempts:
            self.agenda.remove(cached)
            self.cache.release(cached)
        return opened

    def _open(self, cached: CachedRun, run: Run, tickets: list[attempts.Ticket]) -> list[Attempt]:
        opened = []
        for ticket in tickets:
            if step_run := attempts.open_step_run(run, ticket):
                invocation = cached.invocation(step_run)
                handler = self._runtime.registry.handlers[step_run.call(ticket.task).handler]
                opened.append(Attempt(run, step_run, ticket, handler, invocation, self.agenda.send))
                cached.attempts[ticket.token] = opened[-1]
        cached.streak = cached.streak + len(opened) if cached.attempts else 0
        self.slots.in_flight += len(opened)
        return opened

    def _launch(self, opened: list[Attempt]) -> None:
        for attempt in opened:
            if attempt.timeout:
                self.agenda.time_out(attempt, attempt.timeout)
        self._launcher.launch(opened, self.slots.in_flight)

    def _cancel_closed(self, cached: CachedRun, run: Run) -> None:
        for attempt in cached.attempts.values():
            if not attempts.open_step_run(run, attempt.ticket):
                self._launcher.cancel(attempt)

    def _retry(self, cached: CachedRun, conflict: Conflict) -> None:
        cached.conflicts += 1
        cached.is_contended = True
        cached.roll_back()
        if conflict.kind == "queue":
            self.claims.paused_queues.add(conflict.subject)
        pause = min(0.001 * max(cached.conflicts - 3, 0), _MAX_CONFLICT_PAUSE_SECONDS)
        self.agenda.add_later(cached, pause)

    def _lighten(self, decision: Decision, error: WriteTooLargeError) -> None:
        for report in large_writes.lighten(decision, error):
            self._late.abandon(report)
        decision.cached.roll_back()
        self.agenda.add(decision.cached)

    def _set_aside(self, cached: CachedRun, error: BaseException | None) -> None:
        """Its work comes due again when the claim or the lease runs out."""
        if error is not None:
            logs.set_aside(cached.id, error)
        self._abandon(cached)
        self.agenda.remove(cached)
        self.cache.release(cached)

    def _abandon(self, cached: CachedRun) -> None:
        for attempt in cached.attempts.values():
            self._launcher.cancel(attempt)
        for report in cached.reports:
            self._late.abandon(report)
        self.slots.in_flight -= len(cached.unlaunched)
        cached.tracked, cached.reports, cached.unlaunched = None, [], []
        self.cache.drop_function(cached)


def _is_working(cached: CachedRun) -> bool:
    if cached.reports or cached.claimed or cached.is_parked or cached.tracked is None:
        return True
    draining = cached.tracked.run.progress.draining
    return any(not a.is_cancelled or token in draining for token, a in cached.attempts.items())
