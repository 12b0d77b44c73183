"""All that a worker decides for one run in one round. Nothing here is durable yet."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial

from ...application.runtime import Runtime
from ...domain.budgets.units import CostUnit
from ...domain.commands import attempts, controls, progression
from ...domain.commands.attempts import Ticket
from ...domain.commands.warnings import Watch
from ...domain.run.aggregate import Run, RunEvent
from ...domain.run.meter_readings import MeterReadings
from ...domain.run.step_run import StepRun
from ...domain.scheduling import timeline
from ...domain.scheduling.due_work import GATED, LEASE, Capabilities, Lane
from ...domain.scheduling.seats import Front
from ...domain.scheduling.waitlists import Rivals
from ...infrastructure.commit.writer import MAX_BATCH_BYTES
from ...infrastructure.database.writes import Write
from ...infrastructure.projections import lanes
from ...infrastructure.tracing import Ending
from ..chores import child_runs
from ..handlers.placements import Placement, Rejoining, Request
from ..handlers.reports import Report
from .backpressure import Backpressure
from .outside_news import NOTHING_HEARD, OutsideNews
from .run_cache import CachedRun
from .slots import IsolatedTasks
from .watchdog import EngineThread

_MAX_PASSES = 50  # A run whose steps take no time goes back to the queue after so many.
_CONFLICTS_BEFORE_CAUTION = 6


@dataclass(slots=True)
class Decision:
    cached: CachedRun
    run: Run
    reports: list[Report]
    claimed: frozenset[str]
    share: int
    made_at: float
    is_cautious: bool
    """It is about one report, and starts nothing."""
    is_late: bool = False
    """Its thread was replaced meanwhile. It starts no handler, and another follows it."""
    placements: Sequence[Placement] = ()
    """Those of its reports that ask for a hold."""
    write: Write = field(default_factory=Write)
    tickets: list[Ticket] = field(default_factory=list)
    events: list[RunEvent] = field(default_factory=list)
    spans: tuple[Ending, ...] = ()
    """Of the children that it starts. They are ended, and so exported, only once it is durable."""
    cost_unit: CostUnit = CostUnit()  # noqa: RUF009 (it is frozen)
    """For logging a refusal or a warning."""
    is_awaiting_others: bool = False
    """Its claims are kept, and it is decided again shortly: other runs or workers are behind."""
    news: OutsideNews | None = None
    """Most decisions ask for none."""
    lone_call: StepRun | None = None
    """The step that it was left at, if starting its handler is all that remains to be decided."""


@dataclass(slots=True)
class Decider:
    runtime: Runtime
    capabilities: Capabilities
    readings: MeterReadings
    paused_queues: set[str]
    contested: dict[str, Front]
    isolated: IsolatedTasks
    backpressure: Backpressure
    thread: EngineThread
    started_at: datetime
    """Of this worker."""
    began: float
    """When the round did."""
    is_crowded: bool
    """With handlers that wait for holds."""

    _cost_unit: CostUnit | None = None

    @property
    def cost_unit(self) -> CostUnit:
        """Most rounds word no refusal, and so do not read it."""
        self._cost_unit = self._cost_unit or self.runtime.cost_unit()
        return self._cost_unit

    def decide(self, cached: CachedRun, run: Run, slots: int) -> Decision:
        # Spending beyond a hold must be recorded even when nothing new can fit beside it.
        keeps_losing = cached.conflicts >= _CONFLICTS_BEFORE_CAUTION and run.cost_meters
        is_cautious = bool((keeps_losing or cached.is_heavy) and cached.reports)
        reports = cached.reports[:1] if is_cautious else _for_one_write(cached.reports)
        decision = Decision(
            cached, run, reports, frozenset(cached.claimed), cached.share, self.began, is_cautious
        )
        warnings, watch = self.runtime.store.warnings, None
        if run.is_metered:
            self.readings.include(run)
            watch = warnings.watch(run, self.readings)
        self._take_reports(decision, watch)
        notes = self._take_notes(decision) if cached.claimed else ()
        if cached.abort:
            cached.abort(run)
        if is_cautious:
            progression.advance(run)
        elif self._advance(decision) and not self.thread.blocked:
            self._start(decision, slots)
        _take_back_closed_holds(decision)
        decision.is_late = self.thread.blocked is not None
        _keep_claims(decision, notes)
        if watch:
            warnings.save(watch, decision.write)
        if (run.progress.failure and run.progress.failure.limit) or (watch and watch.issued):
            decision.cost_unit = self.cost_unit
        self.readings.follow(run)
        return decision

    def _news(self, decision: Decision) -> OutsideNews:
        if decision.news is None:
            cached = decision.cached
            assert cached.tracked is not None
            decision.news = OutsideNews(
                decision.run,
                self.runtime,
                decision.write,
                cached.tracked.stored.child_waits,
                cached.patience,
                self._will_be_taken,
                partial(self.thread.step_aside, cached),
            )
        return decision.news

    def _take_reports(self, decision: Decision, watch: Watch | None) -> None:
        """Holds come last, so that they see what the others settled, or that the run has ended."""
        run, requests = decision.run, []
        for report in decision.reports:
            if isinstance(report, Request):
                report.prepare(self.runtime.clock.seconds, is_crowded=self.is_crowded)
                requests.append(report)
            else:
                report.apply(run, self.readings)
                if watch:
                    watch.look()
        if not requests:
            return
        for request in requests:
            request.apply(run, self.readings)
        decision.placements = [each for each in requests if isinstance(each, Placement)]
        for error in filter(None, (each.refusal for each in decision.placements)):
            error.args = (self.cost_unit.reworded(str(error)),)

    def _start(self, decision: Decision, slots: int) -> None:
        run, readings, worker = decision.run, self.readings, self.capabilities.worker
        for report in decision.reports:  # These begin by waiting, and so need no slot.
            if type(report) is Rejoining and (ticket := report.reopen(run, worker, readings)):
                decision.tickets.append(ticket)
        if slots <= 0:
            return
        handlers = self.backpressure.startable(decision.cached, self.capabilities.handlers)
        rivals = self._rivals(decision) if self.contested else None
        if lone := decision.lone_call:
            decision.tickets += attempts.start_alone(run, lone, worker, handlers, readings, rivals)
        else:
            decision.tickets += attempts.start(
                run, worker, handlers, slots, readings, self.isolated, rivals
            )

    def _rivals(self, decision: Decision) -> Rivals | None:
        is_called = any(slot.startswith(GATED) for slot in decision.claimed)
        return Rivals.of(decision.run, self.contested, has_been_called=is_called)

    def _advance(self, decision: Decision) -> bool:
        """Go as far as no handler is needed, and say whether this worker may start one."""
        run, progress = decision.run, decision.run.progress
        is_ours, mail = self._can_take(run), progress.session and decision.cached.mail_reader()
        for _ in range(_MAX_PASSES):
            if is_ours and run.definition.code:
                is_ours = self._drive(decision)
                _take_back_closed_holds(decision)  # Before its next step is admitted.
            if decision.is_late:
                progression.advance(run, NOTHING_HEARD)
                return False
            if not mail and (lone := timeline.lone_call(run)):
                decision.lone_call = lone
                return is_ours
            news, runtime = self._news(decision), self.runtime
            step_aside = news.before_long_load
            if progress.unread_since and not is_ours:
                self._expire_unless_expected(run, news)
            heard_until = news.heard_until()
            if mail and mail.read(run, runtime, heard_until, step_aside):
                if mail.is_full:
                    break
                continue
            progression.advance(run, heard_until)
            if heard_until < run.now and not progress.unread_since and timeline.next_due(run):
                return False
            version = run.version
            decision.spans += child_runs.start_due(
                run, runtime, self.readings, decision.write, step_aside
            )
            if run.version == version and not (is_ours and progress.unread_since and run.is_active):
                return is_ours
        progression.advance(run, NOTHING_HEARD if mail else self._news(decision).heard_until())
        return False

    def _drive(self, decision: Decision) -> bool:
        cached, driver = decision.cached, decision.cached.driver
        drive = partial(driver.drive, decision.run, self.runtime, self.capabilities.worker)
        if driver.is_far_behind(decision.run):
            self.thread.step_aside(cached)
        is_ours = self.thread.call(driver, cached, drive)
        cached.is_contended |= driver.expects_conflicts
        decision.is_late = self.thread.blocked is not None
        return is_ours

    def _can_take(self, run: Run) -> bool:
        queue = run.progress.origin.routing.queue
        lane = Lane(queue, None, run.definition.code_key, run.progress.unfit_workers)
        return queue not in self.paused_queues and self.capabilities.can_take(lane)

    def _will_be_taken(self, run: Run, news_at: datetime, is_late: bool) -> bool:
        """Without a sign of an outage, a function that has not been run is only in a queue."""
        if run.progress.mismatch or run.progress.origin.routing.queue in self.paused_queues:
            return False
        return is_late or (news_at < self.started_at and self._can_take(run))

    def _expire_unless_expected(self, run: Run, news: OutsideNews) -> None:
        """The function may have ended in time, and only a worker that has its code can tell."""
        if deadline := timeline.passed_deadline(run):
            is_late = timeline.if_late(run, deadline) is not None
            if self._will_be_taken(run, deadline, is_late) and news.patience.lasts(deadline):
                news.is_awaited = True
            else:
                progression.expire(run)

    def _take_notes(self, decision: Decision) -> list[str]:
        """Act on the claimed work that tells of something outside the run, and return its slots."""
        run, cached = decision.run, decision.cached
        notes, ended = [], []
        unlost = {
            *cached.attempts,
            *(r.attempt.ticket.token for r in cached.reports[len(decision.reports) :]),
        }
        for slot in sorted(cached.claimed):
            if slot.startswith(lanes.CANCEL):
                controls.cancel_with(run, lanes.subject(slot))
            elif slot.startswith(lanes.CHILD_ENDED):
                ended.append(lanes.subject(slot))
            elif slot.startswith(LEASE):
                attempts.lose(run, slot.removeprefix(LEASE), keep=unlost)
            else:
                continue
            notes.append(slot)
        if ended:
            self._news(decision).hear(ended)
        return notes


def _keep_claims(decision: Decision, notes: Sequence[str]) -> None:
    """For the decision that is to follow, if there is one."""
    if decision.run.has_ended:
        return
    if decision.news and decision.news.is_awaited:
        decision.is_awaiting_others, decision.claimed = True, frozenset()
    elif decision.is_late and decision.cached.granted:
        # Or it would give way to another tenant, and be replayed again in its next turn, for ever.
        decision.claimed, decision.share = decision.claimed.intersection(notes), 0


def _take_back_closed_holds(decision: Decision) -> None:
    for placement in decision.placements:
        placement.take_back_if_closed(decision.run)


def _for_one_write(reports: list[Report]) -> list[Report]:
    size = 0
    for count in range(1, len(reports)):
        if (size := size + reports[count - 1].size) >= MAX_BATCH_BYTES:
            return reports[:count]
    return reports.copy()
