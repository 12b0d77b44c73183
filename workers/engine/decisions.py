"""All that a worker decides for one run in one round. Nothing here is durable yet."""

from dataclasses import dataclass, field
from functools import partial

from ...application.runtime import Runtime
from ...domain.commands import attempts, children, controls, progression
from ...domain.commands.attempts import Ticket
from ...domain.errors import DatabaseError
from ...domain.run.aggregate import Run, RunEvent
from ...domain.run.meter_readings import MeterReadings
from ...domain.scheduling.due_work import LEASE, Capabilities, Lane
from ...infrastructure.database.writes import Write
from ...infrastructure.projections import lanes, work_queue
from ...infrastructure.tracing import Ending
from ..chores import child_runs
from ..handlers.reports import Placement, Report
from .run_cache import CachedRun
from .shifts import Shift
from .slots import IsolatedTasks

_MAX_PASSES = 50  # A run whose steps take no time goes back to the queue after so many.
_CONFLICTS_BEFORE_CAUTION = 6


@dataclass(slots=True)
class Decision:
    cached: CachedRun
    run: Run
    reports: list[Report]
    claimed: frozenset[str]
    is_cautious: bool
    """It is about one report, and starts nothing."""
    is_late: bool = False
    """Its thread was left behind meanwhile, so it starts nothing."""
    write: Write = field(default_factory=Write)
    tickets: list[Ticket] = field(default_factory=list)
    events: list[RunEvent] = field(default_factory=list)
    spans: tuple[Ending, ...] = ()
    """Of the children that it starts. They are ended, and so exported, only once it is durable."""


@dataclass(slots=True)
class Decider:
    runtime: Runtime
    capabilities: Capabilities
    readings: MeterReadings
    paused_queues: set[str]
    isolated: IsolatedTasks
    shift: Shift

    def decide(self, cached: CachedRun, run: Run, slots: int) -> Decision:
        # Spending beyond a hold must be recorded even when nothing new can fit beside it.
        is_cautious = cached.conflicts >= _CONFLICTS_BEFORE_CAUTION and bool(cached.reports)
        is_cautious = is_cautious and bool(run.progress.origin.cost_meters())
        is_cautious = is_cautious or (cached.is_heavy and bool(cached.reports))
        reports = cached.reports[: 1 if is_cautious else None]
        decision = Decision(cached, run, reports, frozenset(cached.claimed), is_cautious)
        self.readings.include(run)
        # Holds come last, so that they see what the others settled, or that the run has ended.
        for report in decision.reports:
            if type(report) is not Placement:
                report.apply(run, self.readings)
        for report in decision.reports:
            if type(report) is Placement:
                report.apply(run, self.readings)
                report.weigh_waiting(run, self.readings, decision.write)
        if cached.claimed:
            self._take_notes(decision)
        if cached.abort:
            cached.abort(run)
        if is_cautious:
            progression.advance(run)
        elif self._advance(decision) and slots > 0:
            worker, handlers = self.capabilities.worker, self.capabilities.handlers
            decision.tickets = attempts.start(
                run, worker, handlers, slots, self.readings, self.isolated
            )
        self.readings.follow(run)
        return decision

    def _advance(self, decision: Decision) -> bool:
        """Go as far as no handler is needed, and say whether this worker may start one."""
        run, runtime = decision.run, self.runtime
        progress, code = run.progress, run.definition.code_key
        queue = progress.origin.routing.queue
        is_ours = queue not in self.paused_queues and self.capabilities.can_take(
            Lane(queue, None, code, progress.unfit_workers)
        )
        for _ in range(_MAX_PASSES):
            if code and is_ours:
                is_ours = self._drive(decision)
            progression.advance(run)
            version = run.version
            decision.spans += child_runs.start_due(run, runtime, self.readings, decision.write)
            if run.version == version and not (is_ours and progress.unread_since and run.is_active):
                return is_ours
        progression.advance(run)
        return False

    def _drive(self, decision: Decision) -> bool:
        cached, driver = decision.cached, decision.cached.driver
        drive = partial(driver.drive, decision.run, self.runtime, self.capabilities.worker)
        is_ours = self.shift.visit(driver, cached, drive)
        cached.is_contended |= driver.expects_conflicts
        decision.is_late = self.shift.left_behind is not None
        return is_ours and not decision.is_late

    def _take_notes(self, decision: Decision) -> None:
        """Act on the claimed work that tells of something outside the run."""
        run, cached = decision.run, decision.cached
        ended = []
        for slot in sorted(cached.claimed):
            if slot.startswith(lanes.CANCEL):
                controls.cancel_with(run, lanes.subject(slot))
            elif slot.startswith(lanes.CHILD_ENDED):
                ended.append(lanes.subject(slot))
            elif slot.startswith(LEASE):
                attempts.lose(run, slot.removeprefix(LEASE), keep=cached.attempts)
        step_runs = run.progress.step_runs.values()
        awaited = [child_id for child_id in ended if any(v.awaits(child_id) for v in step_runs)]
        if awaited and not run.has_ended:
            self._hear(decision, awaited)

    def _hear(self, decision: Decision, child_ids: list[str]) -> None:
        found = self.runtime.store.runs.get_many(dict.fromkeys(child_ids))
        if missing := [child_id for child_id in child_ids if child_id not in found]:
            self.runtime.inbox.process(
                missing
            )  # A run that was found by its key may still be in the inbox.
            found |= self.runtime.store.runs.get_many(dict.fromkeys(missing))
        ended: list[tuple[str, Run | None]] = []
        for child_id in child_ids:
            child = found.get(child_id)
            if isinstance(child, DatabaseError):
                raise child
            if child is None or child.run.has_ended:
                ended.append((child_id, child.run if child else None))
            else:  # It has been retried since.
                work_queue.watch(decision.write, decision.run, [child_id])
        ended.sort(key=lambda pair: pair[1].modified_on if pair[1] else decision.run.created_on)
        for child_id, run in ended:
            children.hear(decision.run, child_id, run)
