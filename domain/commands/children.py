"""Starting child runs, and hearing how runs ended."""

from collections.abc import Iterator

from .. import meters, values
from ..budget import Work
from ..events.steps import ChildEnded, WorkflowsStarted
from ..failure import Failure
from ..gauges import Gauges
from ..meters import Gate
from ..run import Run
from ..status import Status
from ..steps.children import ChildWait, Starter
from ..visit import Visit
from . import progression


def starts_due(run: Run) -> Iterator[tuple[Visit, Starter]]:
    for visit in tuple(run.progress.visits.values()):
        if isinstance(visit.step, Starter) and visit.child_ids is None and run.is_active:
            yield visit, visit.step


def admit(run: Run, count: int, gauges: Gauges) -> None:
    """Refuse the whole group unless all of it fits."""
    run.progress.budget.admit_transition()
    run.progress.budget.admit(Work(started_workflows=count))
    gauges.follow(run)
    for head in run.progress.origin.trees:
        gate = Gate(meters.meter(meters.TREE_WORKFLOWS, head), count)
        if count and (refusal := gate.refusal(gauges[gate.meter])):
            raise refusal


def started(run: Run, visit: Visit, step: Starter, run_ids: list[str], new: int) -> None:
    if not run.definition.code:
        update = step.update_at_start(run_ids)
        run.progress.budget.admit_state(run.progress.state.size_after(update))
    run.record(WorkflowsStarted, step=step.name, visit=visit.number, run_ids=run_ids, started=new)


def hear(run: Run, child_id: str, child: Run | None) -> None:
    """Tell every step that waits for the child how it ended, or that there is no such run."""
    for visit in tuple(run.progress.visits.values()):
        step = visit.step
        if run.has_ended or not isinstance(step, ChildWait) or not visit.awaits(child_id):
            continue
        about = {"step": step.name, "visit": visit.number, "child_id": child_id}
        if child is None or child.status is not Status.COMPLETED:
            run.record(ChildEnded, failure=_failure(step, child_id, child), **about)
        else:
            output = step.output_of(child.progress.state)
            try:
                _check_depth(output, child_id)
                if not run.definition.code:
                    run.progress.budget.admit_state(step.size_with(visit, run.progress, output))
                run.record(ChildEnded, output=output, **about)
            except progression.REFUSALS as refusal:
                progression.refuse(run, visit, refusal)
        progression.advance_visit(run, visit)


def _check_depth(output: bytes, child_id: str) -> None:
    """Each generation nests its children's states, so a deep tree could outgrow the decoder."""
    if len(output) >= values.MAX_DEPTH - 2:  # Every level takes a byte.
        values.storable([[values.decode(output)]], f"The final state of run {child_id}")


def outstanding(run: Run) -> list[str]:
    """The runs that this one waits for, or did when it stopped, and has no result from."""
    visits = [*run.progress.visits.values(), *run.progress.failed_visits.values()]
    return [
        child_id
        for visit in visits
        for child_id, indexes in visit.child_indexes.items()
        if indexes[0] not in visit.outputs
    ]


def _failure(step: ChildWait, child_id: str, child: Run | None) -> Failure:
    if child is None or (cause := child.progress.failure) is None:
        return Failure("child_failed", step.name, f"There is no run {child_id} to wait for.")
    # A deep tree would otherwise repeat every level's message at every level above it.
    reason = cause.message if cause.kind != "child_failed" else cause.message[-500:]
    verb = "was cancelled" if child.status is Status.CANCELLED else "failed"
    return Failure("child_failed", step.name, f"Run {child_id} {verb}: {reason}", cause.error_type)
