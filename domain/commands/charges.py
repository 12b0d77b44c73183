"""When a task's declared cost is charged, other than for its result.

A call is free only if its failure ends the work. Wherever a loop could go on to make another, the
task is charged once. That is done as its first attempt ends, while the cost is still reserved: a
task that waits for its next attempt reserves nothing, and may be dropped before that comes.
"""

from ..definitions.steps.handlers import Undo
from ..events.tasks import AttemptCharged
from ..run.aggregate import Run
from ..run.step_run import StepRun


def running_cost(step_run: StepRun) -> int:
    return sum([step_run.cost_due(index) for index in step_run.running])


def failure_cost(run: Run, step_run: StepRun, index: int) -> int:
    is_charged = run.can_go_on_from(step_run) or pays_for_every_call(run, step_run)
    return step_run.cost_due(index) if is_charged else 0


def pays_for_every_call(run: Run, step_run: StepRun) -> bool:
    """However a child ends, its parent may start another on the same budget."""
    origin = run.progress.origin
    may_be_child = origin.parent_id or run.version < origin.lineage.version  # Or a copy of one.
    return bool(may_be_child and origin.cost_meters()) and not isinstance(step_run.step, Undo)


def charge_open_attempts(run: Run, *, but: int = 0) -> None:
    """The run is about to stop. `but` is the token of an attempt to leave out.

    One that this very commit opens is left out too, since its handler will never be called.
    """
    stored = run.version - len(run.new_events)
    for step_run in run.progress.step_runs.running():
        if pays_for_every_call(run, step_run):
            for index, task in step_run.running.items():
                if (
                    task.token <= stored
                    and task.token != but
                    and (cost := step_run.cost_due(index))
                ):
                    run.record_at(step_run, AttemptCharged, index=index, cost_units=cost)
