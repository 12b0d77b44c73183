"""All that a worker decides for one run in one round. Nothing here is durable yet."""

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
    write: Write = field(default_factory=Write)
    tickets: list[Ticket] = field(default_factory=list)
    events: list[RunEvent] = field(default_factory=list)
    spans: tuple[Ending, ...] = ()
    """Of the children that it starts. They are ended, and so exported, only once it is durable."""
    cost_unit: CostUnit = CostUnit()  # noqa: RUF009 (it is frozen)
    """For logging a refusal or a warning."""
    is_awaiting_others: bool = False
    """Its claims are kept, and it is decided again shortly: other runs or workers are behind."""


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
        is_cautious = cached.conflicts >= _CONFLICTS_BEFORE_CAUTION and bool(cached.reports)
        is_cautious = is_cautious and bool(run.cost_meters)
        is_cautious = is_cautious or (cached.is_heavy and bool(cached.reports))
        reports = cached.reports[:1] if is_cautious else _for_one_write(cached.reports)
        decision = Decision(
            cached, run, reports, frozenset(cached.claimed), cached.share, self.began, is_cautious
        )
        warnings, watch = self.runtime.store.warnings, None
        if run.is_metered:
            self.readings.include(run)
            watch = warnings.watch(run, self.readings)
        self._take_reports(decision, watch)
        has_more = cached.claimed or cached.abort or run.definition.code or run.progress.session
        if has_more or is_cautious or not (lone := timeline.lone_call(run)):
            self._go_on(decision, slots)
        elif slots > 0 and self._can_take(run):
            self._start_alone(decision, lone)
        decision.is_late = self.thread.blocked is not None
        if watch:
            warnings.save(watch, decision.write)
        if (run.progress.failure and run.progress.failure.limit) or (watch and watch.issued):
            decision.cost_unit = self.cost_unit
        self.readings.follow(run)
        return decision

    def _go_on(self, decision: Decision, slots: int) -> None:
        cached, run = decision.cached, decision.run
        assert cached.tracked is not None
        watched = cached.tracked.stored.child_waits
        step_aside = partial(self.thread.step_aside, cached)
        news = OutsideNews(
            run,
            self.runtime,
            decision.write,
            watched,
            cached.patience,
            self._will_be_taken,
            step_aside,
        )
        if cached.claimed:
            self._take_notes(decision, news)
        if cached.abort:
            cached.abort(run)
        if decision.is_cautious:
            progression.advance(run)
        elif self._advance(decision, news) and not self.thread.blocked:
            self._start(decision, slots)
        if news.is_awaited and not run.has_ended:
            decision.is_awaiting_others, decision.claimed = True, frozenset()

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
        for request in requests:
            request.apply(run, self.readings)
            if isinstance(request, Placement) and (error := request.refusal):
                error.args = (self.cost_unit.reworded(str(error)),)

    def _start(self, decision: Decision, slots: int) -> None:
        run, readings, worker = decision.run, self.readings, self.capabilities.worker
        for report in decision.reports:  # These begin by waiting, and so need no slot.
            if type(report) is Rejoining and (ticket := report.reopen(run, worker, readings)):
                decision.tickets.append(ticket)
        if slots > 0:
            handlers = self.backpressure.startable(decision.cached, self.capabilities.handlers)
            is_called = bool(self.contested) and any(s.startswith(GATED) for s in decision.claimed)
            rivals = Rivals.of(run, self.contested, has_been_called=is_called)
            decision.tickets += attempts.start(
                run, worker, handlers, slots, readings, self.isolated, rivals
            )

    def _start_alone(self, decision: Decision, lone: StepRun) -> None:
        run, capabilities = decision.run, self.capabilities
        handlers = self.backpressure.startable(decision.cached, capabilities.handlers)
        rivals = Rivals.of(run, self.contested, has_been_called=False)
        decision.tickets = attempts.start_alone(
            run, lone, capabilities.worker, handlers, self.readings, rivals
        )

    def _advance(self, decision: Decision, news: OutsideNews) -> bool:
        """Go as far as no handler is needed, and say whether this worker may start one."""
        run, runtime = decision.run, self.runtime
        progress, code = run.progress, run.definition.code_key
        is_ours, mail = self._can_take(run), progress.session and decision.cached.mail_reader()
        step_aside = partial(self.thread.step_aside, decision.cached)
        for _ in range(_MAX_PASSES):
            if code and is_ours:
                is_ours = self._drive(decision)
            if decision.is_late:
                progression.advance(run, NOTHING_HEARD)
                return False
            if not mail and timeline.lone_call(run):
                return is_ours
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
        progression.advance(run, NOTHING_HEARD if mail else news.heard_until())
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

    def _take_notes(self, decision: Decision, news: OutsideNews) -> None:
        """Act on the claimed work that tells of something outside the run."""
        run, cached = decision.run, decision.cached
        ended = []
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
        if ended:
            news.hear(ended)


def _for_one_write(reports: list[Report]) -> list[Report]:
    size = 0
    for count in range(1, len(reports)):
        if (size := size + reports[count - 1].size) >= MAX_BATCH_BYTES:
            return reports[:count]
    return reports.copy()
