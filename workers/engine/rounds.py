"""A worker's rounds. Each takes every run that needs attention through the same five steps:

    claim -> load -> decide -> commit -> launch

One commit serves the whole round. The commit that ends an attempt also opens the run's next, so
a run stays with its worker, and a handler starts only after its predecessor is durable. The next
round need not wait for that commit: it decides for the runs that have none in flight.
"""

import time
from datetime import datetime
from functools import partial
from itertools import islice

from ...application.commands import topping_up
from ...application.runtime import Runtime
from ...application.sessions import starting
from ...domain.errors import DatabaseUnavailableError, ReinsError
from ...domain.run.meter_readings import MeterReadings
from ...domain.scheduling.due_work import Capabilities
from ...infrastructure.chunks.writer import ChunkWriter
from ...infrastructure.database.claims import Claim
from ...infrastructure.database.writes import turn_after
from ...infrastructure.projections import lanes
from ..chores import schedule_ticks
from ..handlers.launcher import Launcher
from ..telemetry import logs
from .agenda import Agenda
from .background import Background
from .backpressure import Backpressure
from .blocked_calls import BlockedCall, Replaced
from .claims import Claims
from .commit_pipeline import CommitPipeline
from .commits import Committer
from .decisions import Decider, Decision
from .eager_starts import EagerStarts
from .inbox_work import InboxWork
from .late_settlements import LateSettlements
from .loading import Loader
from .open_attempts import OpenAttempts
from .run_cache import CachedRun, RunCache
from .settings import Settings
from .slots import IsolatedTasks, Slots, has_had_its_turn, keep_its_place
from .stragglers import Outcome, Stragglers
from .waiting_room import WaitingRoom
from .watchdog import EngineThread

_LEAST_RUNS_PER_ROUND = 32
_MOST_SECONDS_PER_ROUND = 0.05
_SLOW_DECISION_SECONDS = 0.005
_NEVER = float("inf")


class Engine:
    def __init__(self, runtime: Runtime, settings: Settings, launcher: Launcher) -> None:
        self._runtime = runtime
        self._store = runtime.store
        self._settings = settings
        self.cache = RunCache()
        self.slots = Slots(settings)
        self._late = LateSettlements(runtime)
        self.agenda = Agenda(self.cache, self.slots, self._late.abandon, self._store.runs)
        self.stragglers = Stragglers(self.agenda)
        self.claims = Claims(self._store.database, settings)
        self._chunks = ChunkWriter(self._store)
        self.room = WaitingRoom(
            self._store, self.cache, self.slots, self.agenda, settings.concurrency
        )
        self._attempts = OpenAttempts(
            runtime,
            launcher,
            self.cache,
            self.slots,
            self.agenda,
            self._late,
            self._chunks,
            self.room,
        )
        self.eager_starts = EagerStarts(
            runtime, settings, self.cache, self.slots, self.agenda, self.claims, self._attempts
        )
        self._background = Background(partial(self.agenda.send, None))
        self._pipeline = CommitPipeline(self._store, self._background)
        self._committer = Committer(
            self._pipeline,
            settings,
            self.cache,
            self.slots,
            self.agenda,
            self.claims,
            self.stragglers,
            self._attempts,
            self._late,
            self._store.same_process,
            self.room,
        )
        self._backpressure = Backpressure(settings, self.cache, self.slots, self.agenda)
        self._loader = Loader(
            self._store,
            self._background,
            self.agenda,
            self._attempts,
            self.stragglers,
            self._backpressure,
        )
        self._inbox = InboxWork(runtime, self._background)
        self._started_at: datetime | None = None
        self._most_per_round = max(settings.concurrency // 2, _LEAST_RUNS_PER_ROUND)

    def wait(self, until: float) -> None:
        """Till there may be something for a round to do."""
        pipeline, slots = self._pipeline, self.slots
        if self._backpressure.release(pipeline.has_room_for_large):
            self.claims.is_hinted = True
        if pipeline.can_send or self._loader.can_go_on or self._inbox.can_go_on:
            until = 0.0
        elif not (slots.is_closed or pipeline.is_busy):
            until = min(until, self.claims.due_at(slots.free, is_busy=False))
        if not pipeline.is_full:
            until = min(until, self.room.due_at)
        self.agenda.collect(until, least_due=self._least_per_round())

    def round(self, capabilities: Capabilities, thread: EngineThread) -> bool:
        """Returns whether there was anything to do."""
        began = time.monotonic()
        self.eager_starts.take_on()
        self._take_back_stragglers()
        self._committer.commit()
        self._loader.follow_large()
        if self._inbox.follow_large():
            self.claims.is_hinted = True
        if self._pipeline.is_full:
            return True
        self.room.look()
        readings = MeterReadings(self._pipeline.read_meters)
        has_claimed = self._claim(capabilities, readings)
        if len(self.agenda.due) < self._least_per_round():
            return has_claimed
        # Half of a full worker's runs at a time: the other half is decided during the commit.
        due = self._loader.load(list(islice(self.agenda.due.values(), self._most_per_round)))
        readings.expect([name for r in due if r.tracked for name in r.tracked.run.cost_meters])
        isolated = IsolatedTasks(self.cache)
        self._started_at = self._started_at or self._store.clock.now()
        decider = Decider(
            self._runtime,
            capabilities,
            readings,
            self.claims.paused_queues,
            self.claims.contested,
            isolated,
            self._backpressure,
            thread,
            self._started_at,
            began,
            self.slots.is_crowded,
        )
        has_written = self._decide(due, decider)
        self._committer.commit()
        return has_claimed or has_written

    def is_working(self) -> bool:
        """Whether anything is in flight that matters, which a handler that timed out does not."""
        if self.slots.lent or self._inbox.is_working:
            return True
        return any(map(_is_working, self.cache.in_hand.values()))

    def leave_behind(self, blocked: BlockedCall) -> None:
        """Called before a new thread takes over, which commits what this round had decided."""
        self.stragglers.wait_for(blocked)

    def unwind(self, thread: EngineThread) -> None:
        while self.cache.to_unwind:
            driver = self.cache.to_unwind.popleft()
            thread.call(driver, None, driver.close)
            self._end_if_replaced(thread, None)

    def finish_commits(self) -> None:
        self._committer.finish()

    def abandon_all(self) -> None:
        self._background.close()
        in_hand = self.cache.in_hand.values()
        self.stragglers.give_up()
        for cached in in_hand:
            self._attempts.abandon(cached)
        self.cache.forget_idle()
        self.agenda.abandon_late_reports()
        self._late.wait_for([each for cached in in_hand for each in cached.attempts.values()])
        self._chunks.close()

    def _least_per_round(self) -> float:
        """While a commit is in flight, runs pile up, so that the next one serves enough of them."""
        if not self._pipeline.is_busy:
            return 1
        return _NEVER if self._pipeline.is_full else max(self._settings.concurrency // 4, 1)

    def _end_if_replaced(self, thread: EngineThread, outcome: Outcome) -> None:
        if thread.blocked:
            self.stragglers.hand_in(thread.blocked, outcome)
            raise Replaced

    def _take_back_stragglers(self) -> None:
        for cached, outcome in self.stragglers.take_ready():
            self.slots.reserve(cached, ())
            if isinstance(outcome, Decision):
                self._commit(outcome)
            elif outcome is None or isinstance(outcome, DatabaseUnavailableError):
                self.cache.drop_function(cached)
                cached.roll_back()
                self.agenda.add(cached)
            else:
                self._attempts.set_aside(cached, outcome)

    def _claim(self, capabilities: Capabilities, readings: MeterReadings) -> bool:
        self.slots.measure_memory()
        if self.slots.is_over_memory:
            self.cache.forget_idle()
        now, every_slot = time.monotonic(), self._settings.concurrency
        if self.slots.is_closed or now < self.claims.due_at(every_slot, is_busy=False):
            return False  # However many are free.
        due = self.agenda.due.values()
        free = max(self.slots.free - sum([cached.share for cached in due]), 0)
        is_busy = bool(due) or self._pipeline.is_busy
        if now < self.claims.due_at(free, is_busy=is_busy):
            return False
        chores = sum([bool(cached.claimed and not cached.granted) for cached in due])
        claimable, isolated = self._backpressure.claimable(capabilities), IsolatedTasks(self.cache)
        claim = self.claims.take(free, chores, capabilities, claimable, readings, isolated)
        self._take_on(claim)
        return bool(claim.taken)

    def _take_on(self, claim: Claim) -> None:
        taken = claim.taken
        with_commands = {each.stream_id for each in taken if each.slot.startswith(lanes.INBOX)}
        for stream_id, slot, slots, *_ in taken:
            if slot != lanes.TICK and not slot.startswith((lanes.INBOX, lanes.TOP_UP)):
                cached = self.cache.take(stream_id)
                cached.granted = cached.granted + slots if cached.claimed else slots
                cached.claimed.add(slot)
                cached.share += slots
                cached.is_stale = True
                self.slots.kept.note_claim(cached)
                self.agenda.add(cached)
        for stream_id, slot, *_ in taken:
            if slot == lanes.TICK:
                try:
                    schedule_ticks.tick(stream_id, self._runtime)
                except DatabaseUnavailableError:
                    raise
                except ReinsError as error:  # Its time zone may be unknown on this machine.
                    logs.set_aside(stream_id, error)
        self.claims.is_hinted |= topping_up.do_due_work(self._store, [each[:2] for each in taken])
        if with_commands:
            self.claims.is_hinted = True
            self._inbox.process(with_commands)
        self._load_from(claim)

    def _load_from(self, claim: Claim) -> None:
        for mail in claim.mail:
            self.cache.in_hand[mail.run_id].note(mail)
        for run_id, tracked in self._store.runs.newly_dispatched(claim.firsts).items():
            if (new := self.agenda.due.get(run_id)) and new.tracked is None and not new.attempts:
                new.tracked, new.is_stale = tracked, False

    def _decide(self, due: list[CachedRun], decider: Decider) -> bool:
        """Returns whether there is anything to write."""
        now, ticked, has_written = self._store.clock.now(), time.monotonic(), False
        promised = sum([cached.share for cached in self.agenda.due.values()])
        ends_at = ticked + _MOST_SECONDS_PER_ROUND
        for cached in due:
            promised -= cached.share
            if self._backpressure.delays(cached, self._pipeline.has_room_for_large):
                continue
            if not (free := self.slots.free) and cached.claimed and cached.granted:
                self.slots.kept.note_passed_over(cached)
            must_yield = has_had_its_turn(cached, ticked) and self.claims.has_backlog
            slots = 0 if must_yield else min(max(free - promised, cached.share), free)
            outcome: Outcome
            try:
                outcome = self._decide_for(cached, decider, now, slots)
            except BaseException as error:  # noqa: BLE001 (one run must not stop the others)
                outcome = error
            self._end_if_replaced(decider.thread, outcome)
            if isinstance(outcome, Decision):
                self._commit(outcome)
                has_written |= bool(outcome.write.rows)
            else:
                self._give_up(cached, outcome)
            began, ticked = ticked, time.monotonic()
            cached.is_slow = ticked - began > _SLOW_DECISION_SECONDS
            if ticked > ends_at:
                self.agenda.put_slow_runs_last()
                break
        return has_written

    def _give_up(self, cached: CachedRun, error: BaseException) -> None:
        self.slots.reserve(cached, ())
        if isinstance(error, DatabaseUnavailableError):
            self.cache.drop_function(cached)  # It stopped where it cannot go back from.
            cached.roll_back()
            raise error
        self._attempts.set_aside(cached, error)

    def _commit(self, decision: Decision) -> None:
        self._backpressure.charge(decision.cached)
        self._committer.add(decision)

    def _decide_for(
        self, cached: CachedRun, decider: Decider, now: datetime, slots: int
    ) -> Decision:
        tracked = cached.tracked
        assert tracked is not None
        cached.backup = tracked.copy() if cached.is_contended else None
        if gives_way := self.claims.has_rival(tracked.run.progress.origin.routing):
            slots = min(slots, cached.granted) if cached.claimed else 0
        is_under_way = bool(cached.share)
        decision = decider.decide(cached, tracked.edit().at(now), slots)
        if decision.run.new_events or decision.claimed:
            if decision.run.progress.session:
                starting.follow(self._store, tracked, decision.write)
            turn = turn_after(cached.conflicts, self._settings.id, now.timestamp())
            lease = self._settings.lease_seconds
            if decision.tickets:  # Saving them may yet take this thread aside.
                self.slots.reserve(cached, decision.tickets)
            decision.events = tracked.save(
                decision.write,
                claimed=decision.claimed,
                lease_seconds=lease,
                turn=turn,
                before_long=partial(decider.thread.step_aside, cached),
            )
            if gives_way and is_under_way:
                keep_its_place(cached, decision.write)
        return decision


def _is_working(cached: CachedRun) -> bool:
    if cached.reports or cached.claimed or cached.is_busy or cached.tracked is None:
        return True
    draining = cached.tracked.run.progress.draining
    return any(not a.is_cancelled or token in draining for token, a in cached.attempts.items())
