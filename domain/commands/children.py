"""Starting child runs, and hearing how runs ended."""

from collections.abc import Iterator
from datetime import datetime

from ..budgets import meters
from ..budgets.budget import Work
from ..budgets.meters import Gate
from ..definitions.steps.children import ChildWait, Starter
from ..definitions.steps.gathering import Gathering
from ..events.steps import ChildEnded, WorkflowsStarted
from ..failure import Failure
from ..run.aggregate import Run
from ..run.meter_readings import MeterReadings
from ..run.step_run import StepRun
from ..scheduling import timeline
from ..status import Status
from ..values import codec, sizes
from . import progression


def starts_due(run: Run) -> Iterator[tuple[StepRun, Starter]]:
    for step_run in tuple(run.progress.step_runs.starting_runs()):
        is_ready = run.is_active and not run.progress.unread_since
        if isinstance(step_run.step, Starter) and step_run.child_ids is None and is_ready:
            yield step_run, step_run.step


def admit(run: Run, count: int, readings: MeterReadings) -> None:
    """Refuse the whole group unless all of it fits."""
    run.progress.budget.admit_transition()
    run.progress.budget.admit(Work(started_workflows=count))
    readings.follow(run)
    for head in run.progress.origin.trees:
        gate = Gate(meters.meter(meters.TREE_WORKFLOWS, head), count)
        if count and (refusal := gate.refusal(readings[gate.meter])):
            raise refusal


def started(run: Run, step_run: StepRun, step: Starter, run_ids: list[str], new: int) -> None:
    if not run.definition.code:
        update = step.update_at_start(run_ids)
        run.progress.budget.admit_state(run.progress.state.size_after(update))
    run.record_at(step_run, WorkflowsStarted, run_ids=run_ids, started=new)


def hear(run: Run, child_id: str, child: Run | None) -> None:
    """Tell every step that waits for the child how it ended, or that there is no such run."""
    as_of = min(ended_at(child), run.now) if child else run.now
    for step_run in timeline.child_waits(run, child_id):
        step = step_run.step
        if run.has_ended or not isinstance(step, ChildWait) or not step_run.awaits(child_id):
            continue
        if child is None or child.status is not Status.COMPLETED:
            failure = _failure(step, child_id, child)
            run.record_at(step_run, ChildEnded, child_id=child_id, failure=failure, as_of=as_of)
        else:
            output = step.output_of(child.progress.state)
            try:
                _check_depth(output, child_id)
                if not run.definition.code:
                    run.progress.budget.admit_state(step.size_with(step_run, run.progress, output))
                if isinstance(step, Gathering):
                    step.check_total(step_run, len(output) * len(step_run.child_indexes[child_id]))
                run.record_at(step_run, ChildEnded, child_id=child_id, output=output, as_of=as_of)
            except progression.REFUSALS as refusal:
                progression.refuse(run, step_run, refusal)


def ended_at(run: Run) -> datetime:
    progress = run.progress
    return progress.as_of or progress.ended_at or run.modified_on


def _check_depth(output: bytes, child_id: str) -> None:
    """Each generation nests its children's states, so a deep tree could outgrow the decoder."""
    if len(output) >= sizes.MAX_DEPTH - 2:  # Every level takes a byte.
        codec.storable([[codec.decode(output)]], f"The final state of run {child_id}")


def outstanding(run: Run) -> list[str]:
    """The runs that this one waits for, or did when it stopped, and has no result from."""
    step_runs = [*run.progress.step_runs.values(), *run.progress.failed_step_runs.values()]
    return [
        child_id
        for step_run in step_runs
        for child_id, indexes in step_run.child_indexes.items()
        if indexes[0] not in step_run.outputs
    ]


def failed_with(run: Run) -> list[str]:
    """The runs whose failures may be why this one failed."""
    progress = run.progress
    if not (run.has_ended and progress.failure and progress.failure.kind == "child_failed"):
        return []
    return [
        child_id
        for step_run in (*progress.step_runs.values(), *progress.failed_step_runs.values())
        for child_id, indexes in step_run.child_indexes.items()
        if indexes[0] in step_run.failures
    ]


def _failure(step: ChildWait, child_id: str, child: Run | None) -> Failure:
    if child is None or (cause := child.progress.failure) is None:
        return Failure("child_failed", step.name, f"There is no run {child_id} to wait for.")
    # A deep tree would otherwise repeat every level's message at every level above it.
    reason = cause.message if cause.kind != "child_failed" else cause.message[-500:]
    verb = "was cancelled" if child.status is Status.CANCELLED else "failed"
    return Failure("child_failed", step.name, f"Run {child_id} {verb}: {reason}", cause.error_type)
