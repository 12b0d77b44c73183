"""Asking about one run."""

from dataclasses import replace

from ...domain import arguments
from ...domain.budgets import meters, nested_trees, units
from ...domain.failure import Failure
from ...domain.run import status_report
from ...domain.run.aggregate import Run, RunEvent
from ...domain.scheduling.due_work import work_due
from ...domain.status import Pending, WorkflowStatus
from ...domain.values.ids import RunId
from ...infrastructure.chunks import reading
from ...infrastructure.maintenance.reading import read
from ...infrastructure.projections import meter_table, presence
from ..history.run_history import require_event, whole
from ..runtime import Runtime


def workflow_status(runtime: Runtime, run_id: RunId) -> WorkflowStatus:
    return status_now(runtime, runtime.load(run_id))


def history(runtime: Runtime, run_id: RunId) -> list[RunEvent]:
    return whole(runtime, runtime.store.runs.history(runtime.inbox.process_for(run_id)))


def replay(runtime: Runtime, run_id: RunId, at: int | None) -> WorkflowStatus:
    at = None if at is None else arguments.count(at, "at")
    run = runtime.store.runs.replay(runtime.inbox.process_for(run_id), at)
    require_event(run.id, run.version, at)
    return _for_people(runtime, status_report.status_of(run))


def status_now(runtime: Runtime, run: Run) -> WorkflowStatus:
    status = _for_people(runtime, status_report.status_of(run))
    if nested_trees.has_limit(run.progress.budget.limits):
        status = replace(status, budget={**status.budget, **_tree_usage(runtime, run)})
    if status.pending:
        pending = _with_checkpoint(runtime, _with_obstacles(runtime, status.pending, run), run)
        status = replace(status, pending=pending)
    return status


def in_cost_unit(runtime: Runtime, failure: Failure) -> Failure:
    return runtime.cost_unit().told(failure) if units.tells_of_cost(failure) else failure


def _for_people(runtime: Runtime, status: WorkflowStatus) -> WorkflowStatus:
    failure = status.failure
    return replace(status, failure=in_cost_unit(runtime, failure)) if failure else status


def _with_checkpoint(runtime: Runtime, pending: Pending, run: Run) -> Pending:
    if task := status_report.tried_task(run):
        return replace(pending, checkpoint=reading.checkpoint(runtime.database, run.id, *task))
    return pending


def _tree_usage(runtime: Runtime, run: Run) -> dict[str, int]:
    if run.id not in run.progress.origin.trees:  # It is covered, so its meters count nothing.
        costs = [cost for _, _, cost in read(runtime.database, "costs_beneath", id=run.id)]
        spent = run.progress.budget.cost_units + sum(costs)
        return {"tree_cost_units": spent, "tree_workflows": len(costs)}
    usage = {}
    for limit in (meters.TREE_COST, meters.TREE_WORKFLOWS):
        meter = meter_table.read(runtime.database, meters.meter(limit, run.id))
        usage[limit.removeprefix("max_")] = meter.reading.amounts.spent
    return usage


def _with_obstacles(runtime: Runtime, pending: Pending, run: Run) -> Pending:
    """Add what the run's own events cannot tell."""
    lanes = [work.lane for work in work_due(run).values() if work.lane.queue]
    if not lanes:
        return pending
    if ((queue := lanes[0].queue),) in runtime.database.fetch("paused_queues"):
        pending = status_report.with_sentence(pending, f"The queue {queue!r} is paused.")
    workers = presence.live_workers(runtime.database)
    for lane in lanes:
        if not any(worker.can_take(lane) for worker in workers):
            needs = [f"the handler {lane.handler!r}"] if lane.handler else []
            needs += ["code that fits this version of the workflow"] if lane.code else []
            lack = f"No live worker on the queue {lane.queue!r} has {' and '.join(needs)}."
            return replace(status_report.with_sentence(pending, lack), no_worker=True)
    return pending
