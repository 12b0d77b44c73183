"""Moving a run on. Every step of either front end is admitted, completed or refused here."""

from dataclasses import replace
from typing import Any

from ..definition import Definition
from ..errors import BudgetExceededError, PayloadError, StepFailedError
from ..events.code import StepFailed
from ..events.lifecycle import (
    BudgetExceeded,
    Cancelled,
    CompensationStarted,
    Completed,
    Dispatched,
    Failed,
)
from ..events.steps import StepCompleted, StepUndone
from ..failure import Failure
from ..run import Run
from ..status import Status
from ..steps.base import Done
from ..steps.children import Starter
from ..steps.handlers import Undo
from ..steps.signals import SignalWait
from ..visit import Visit

REFUSALS = (BudgetExceededError, PayloadError, StepFailedError)
Refusal = BudgetExceededError | PayloadError | StepFailedError

RESULT = "result"
"""In code, every step leaves its result under this key, from where it goes to the function."""

_MAX_ROUNDS = 100  # A loop of steps that take no time goes back to the queue after so many.


def dispatch(event: Dispatched, definition: Definition) -> Run:
    run = Run.begin(event, definition)
    run.progress.budget.admit_state(run.progress.state.size)
    run.new_events.append(event)
    advance(run)
    return run


def advance(run: Run) -> None:
    """Record all that follows with no handler and no other run: waits that end, and refusals."""
    progress = run.progress
    if (
        progress.deadline_at
        and run.now >= progress.deadline_at
        and progress.phase is Status.RUNNING
    ):
        message = f"The run did not complete within {run.definition.deadline_seconds:g} s."
        stop(run, Failure("deadline_exceeded", run.current_step, message))
    rounds = 0
    while run.is_active:
        if not progress.visits and not run.definition.code:
            conclude(run)
        version = run.version
        for visit in tuple(progress.visits.values()):
            if rounds >= _MAX_ROUNDS and _is_left_to_a_worker(run, visit):
                return
            advance_visit(run, visit)
        if run.version == version or run.definition.code:
            return
        rounds += 1


def _is_left_to_a_worker(run: Run, visit: Visit) -> bool:
    """Whether a loop can stop here and be taken up at once. A start must be checked first."""
    due_at = visit.step.due_at(visit)
    return due_at is not None and due_at <= run.now and not isinstance(visit.step, Starter)


def advance_visit(run: Run, visit: Visit) -> None:
    step, progress = visit.step, run.progress
    if not run.is_active or visit.number not in progress.visits:
        return
    if progress.unread_since and isinstance(step, SignalWait):
        return  # What the function has yet to hear may end this wait, and a signal would be lost.
    try:
        if not visit.has_begun:
            step.check(visit, progress)
            if visit.awaits(run.id):
                raise step.failed("step_failed", f"Run {run.id} cannot wait for itself.")
        if done := step.outcome(visit, progress, run.now):
            complete(run, visit, done)
        elif not visit.running and not isinstance(step, Undo) and (work := step.work(visit)):
            progress.budget.admit(work)
    except REFUSALS as refusal:
        refuse(run, visit, refusal)


def complete(run: Run, visit: Visit, done: Done) -> None:
    """Record a transition, or raise if its result cannot be accepted."""
    step, update, progress = visit.step, done.update, run.progress
    if isinstance(step, Undo):
        run.record(StepUndone, step=step.name, visit=visit.number)
        return
    if not visit.has_begun:
        progress.budget.admit_transition()
    effect: dict[str, Any]
    if run.definition.code:
        effect = {"result": update.put.get(RESULT)}
    else:
        if update.next_step is not None and update.next_step not in run.definition.positions:
            raise step.failed("step_failed", f"There is no step {update.next_step!r} to jump to.")
        progress.budget.admit_state(progress.state.size_after(update))
        put, extend = progress.state.difference(update)
        drop = update.drop and tuple(key for key in update.drop if key in progress.state.entries)
        effect = {"put": put, "extend": extend, "drop": drop, "next_step": update.next_step}
    run.record(
        StepCompleted,
        step=step.name,
        visit=visit.number,
        used_signals=done.used_signals,
        cost_units=running_cost(visit),
        **effect,
    )


def running_cost(visit: Visit) -> int:
    return sum([visit.call(index).cost_units for index in visit.running])


def refuse(run: Run, visit: Visit, refusal: Refusal) -> None:
    """The step will not complete. A broken budget stops the run; code may catch anything else."""
    step = visit.step
    if isinstance(refusal, BudgetExceededError):
        exceed(run, step.name, refusal)
        return
    if isinstance(refusal, StepFailedError):
        failure = refusal.failure
    else:
        failure = Failure("step_failed", step.name, str(refusal), type(refusal).__name__)
    if isinstance(step, Undo):
        message = f"{failure.message} (while undoing {step.name!r}, after: {run.progress.failure})"
        failure = replace(failure, kind="compensation_failed", message=message)
        run.record(StepUndone, step=step.name, visit=visit.number, failure=failure)
    elif run.definition.code:
        _fail_step(run, visit, failure)
    else:
        stop(run, failure)


def _fail_step(run: Run, visit: Visit, failure: Failure) -> None:
    name = visit.step.name
    try:
        if not visit.has_begun:
            run.progress.budget.admit_transition()
    except BudgetExceededError as error:
        exceed(run, name, error)
    else:
        cost = running_cost(visit)
        run.record(StepFailed, step=name, visit=visit.number, failure=failure, cost_units=cost)


def exceed(run: Run, step: str | None, error: BudgetExceededError) -> None:
    figures = {"limit": error.limit, "allowed": error.allowed, "needed": error.needed}
    run.record(BudgetExceeded, step=step, owner=error.owner, **figures)
    if not run.has_ended:
        run.record(CompensationStarted, cause=run.progress.failure)


def stop(run: Run, cause: Failure) -> None:
    """End a run that cannot complete, once what it had started has been undone."""
    if run.progress.to_undo:
        run.record(CompensationStarted, cause=cause)
    else:
        end(run, cause)


def conclude(run: Run) -> None:
    """There is nothing left to do, or to undo."""
    if run.progress.failure is None:
        run.record(Completed)
    else:
        end(run, run.progress.failure)


def end(run: Run, cause: Failure) -> None:
    if cause.kind == "cancelled":
        run.record(Cancelled, reason=cause.message)
    else:
        run.record(Failed, failure=cause)
