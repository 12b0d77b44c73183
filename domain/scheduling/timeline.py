"""A run's order of things, which does not depend on when a worker looks.

Every end of a step has a time: a timer's is when it was due, a signal's when it was sent, a child's
when it ended and a handler's when it returned. The run takes them one by one, earliest first, and
its deadline has its place among them. What it does in answer dates from that time too, so a timer
that it starts late has been running since then.
"""

from datetime import datetime, timedelta

from ..definitions.steps.children import ChildWait, Starter
from ..definitions.steps.handlers import Then
from ..run.aggregate import Run
from ..run.step_run import StepRun
from ..status import Status

PROMPT = timedelta(seconds=1)
"""A worker that looks within this time is not late, and what it records dates from then."""

LEAST_STEP = timedelta(milliseconds=5)  # Or a loop of steps that take no time would not catch up.


def if_late(run: Run, at: datetime) -> datetime | None:
    """The `as_of` of an event that belongs at this time."""
    if restarted_at := run.progress.restarted_at:
        at = max(at, restarted_at)
    return at if run.now - at > PROMPT else None


def ending_as_of(run: Run, step_run: StepRun, at: datetime) -> datetime | None:
    """A signal may be older than the wait that takes it."""
    return if_late(run, max(at, step_run.entered_at + LEAST_STEP))


def ends_at(run: Run, step_run: StepRun) -> datetime | None:
    """Starting runs is work, as a handler's is, and has no time until it is done."""
    if step_run.size and not step_run.settled_at:
        return None
    if step_run.child_ids is None and isinstance(step_run.step, Starter):
        return None
    return step_run.step.ends_at(step_run, run.progress)


def passed_deadline(run: Run) -> datetime | None:
    at = run.progress.deadline_at
    return at if at and at <= run.now and run.progress.phase is Status.RUNNING else None


def next_due(run: Run) -> datetime | None:
    """The time of the earliest thing that has happened, and that the run has yet to take."""
    earliest = run.progress.deadline_at and passed_deadline(run)
    for step_run in run.progress.step_runs.first_to_end():
        if step_run.settled_at or not step_run.size:  # Saves a call for most steps.
            at = ends_at(run, step_run)
            earliest = at if at and at <= (earliest or run.now) else earliest
    return earliest


def lone_call(run: Run) -> StepRun | None:
    """Its one open step, if all that it has to do is to start a handler that it can pay for.

    That is how most runs stand after most steps, and knowing it saves a sixth of a step's cost.
    """
    progress = run.progress
    if len(progress.step_runs) != 1 or progress.unread_since or progress.waiting_holds:
        return None
    if progress.is_paused or progress.ended_at or progress.mismatch:
        return None
    (step_run,) = progress.step_runs.values()
    step, budget = step_run.step, progress.budget
    if type(step) is not Then or step_run.untouched_from or step_run.gates:
        return None
    if progress.deadline_at and progress.deadline_at <= run.now:
        return None
    is_paid_for = budget.has_transition_left() and budget.has_room(step.call.cost_units)
    return step_run if is_paid_for else None


def child_waits(run: Run, child_id: str | None = None) -> list[StepRun]:
    """The steps that another run, such as this child, could have ended unknown to this one."""
    return [
        step_run
        for step_run in run.progress.step_runs.undecided(child_id)
        if step_run.child_indexes
        and isinstance(step_run.step, ChildWait)
        and not step_run.step.is_decided(step_run)
    ]


def is_behind(run: Run) -> bool:
    """Whether something may have to come before a result that arrives now."""
    progress = run.progress
    if progress.is_paused:
        return True
    if (unread := progress.unread_since) and (
        progress.signals or unread <= run.version - len(run.new_events)
    ):
        return True
    return next_due(run) is not None
