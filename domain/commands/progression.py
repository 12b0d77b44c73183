"""Moving a run on. Every step of either front end is admitted, completed or refused here."""

from dataclasses import replace
from datetime import datetime
from typing import Any

from ..definitions.definition import Definition
from ..definitions.routing import Routing
from ..definitions.steps.base import Done
from ..definitions.steps.children import Starter
from ..definitions.steps.handlers import Undo
from ..definitions.steps.signals import SignalWait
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
from ..run.aggregate import Run
from ..run.step_run import StepRun
from ..status import Status
from . import charges

REFUSALS = (BudgetExceededError, PayloadError, StepFailedError)
Refusal = BudgetExceededError | PayloadError | StepFailedError

RESULT = "result"
"""In code, every step leaves its result under this key, from where it goes to the function."""

_MAX_ROUNDS = 100  # A loop of steps that take no time goes back to the queue after so many.


def dispatch(
    run_id: str,
    definition: Definition,
    routing: Routing,
    state: dict[str, bytes],
    now: datetime,
    **origin: Any,
) -> Run:
    """A new run. `origin` holds the optional fields of `Dispatched`."""
    event = Dispatched(
        originator_id=run_id,
        originator_version=1,
        timestamp=now,
        workflow=definition.name,
        definition_version=definition.version,
        definition_hash=definition.hash,
        encoded_state=state,
        routing=routing,
        **origin,
    )
    return begin(event, definition)


def begin(event: Dispatched, definition: Definition) -> Run:
    """The new run, given its first event, which may have waited in the inbox."""
    run = event.begin(definition)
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
        if not progress.step_runs and not run.definition.code:
            conclude(run)
        version = run.version
        for step_run in tuple(progress.step_runs.values()):
            if rounds >= _MAX_ROUNDS and _is_left_to_a_worker(run, step_run):
                return
            advance_step(run, step_run)
        if run.version == version or run.definition.code:
            return
        rounds += 1


def _is_left_to_a_worker(run: Run, step_run: StepRun) -> bool:
    """Whether a loop can stop here and be taken up at once. A start must be checked first."""
    due_at = step_run.step.due_at(step_run)
    return due_at is not None and due_at <= run.now and not isinstance(step_run.step, Starter)


def advance_step(run: Run, step_run: StepRun) -> None:
    step, progress = step_run.step, run.progress
    if not run.is_active or step_run.number not in progress.step_runs:
        return
    if progress.unread_since and isinstance(step, SignalWait):
        return  # What the function has yet to hear may end this wait, and a signal would be lost.
    try:
        if not step_run.has_begun:
            step.check(step_run, progress)
            if step_run.awaits(run.id):
                raise step.failed("step_failed", f"Run {run.id} cannot wait for itself.")
        if done := step.outcome(step_run, progress, run.now):
            complete(run, step_run, done)
        elif not step_run.running and not isinstance(step, Undo) and (work := step.work(step_run)):
            progress.budget.admit(work)
    except REFUSALS as refusal:
        refuse(run, step_run, refusal)


def complete(run: Run, step_run: StepRun, done: Done) -> None:
    """Record a transition, or raise if its result cannot be accepted."""
    step, update, progress = step_run.step, done.update, run.progress
    if isinstance(step, Undo):
        run.record_at(step_run, StepUndone)
        return
    if not step_run.has_begun:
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
    run.record_at(
        step_run,
        StepCompleted,
        used_signals=done.used_signals,
        cost_units=charges.running_cost(step_run),
        **effect,
    )


def refuse(run: Run, step_run: StepRun, refusal: Refusal) -> None:
    """The step will not complete. A broken budget stops the run; code may catch anything else."""
    step = step_run.step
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
        run.record_at(step_run, StepUndone, failure=failure)
    elif run.definition.code:
        _fail_step(run, step_run, failure)
    else:
        stop(run, failure)


def _fail_step(run: Run, step_run: StepRun, failure: Failure) -> None:
    name = step_run.step.name
    try:
        if not step_run.has_begun:
            run.progress.budget.admit_transition()
    except BudgetExceededError as error:
        exceed(run, name, error)
    else:
        cost = charges.running_cost(step_run)
        run.record_at(step_run, StepFailed, failure=failure, cost_units=cost)


def exceed(
    run: Run, step: str | None, error: BudgetExceededError, *, refused_token: int = 0
) -> None:
    """`refused_token` is that of the attempt whose hold did not fit, and which so did no work."""
    charges.charge_open_attempts(run, but=refused_token)
    figures = {"limit": error.limit, "allowed": error.allowed, "needed": error.needed}
    run.record(BudgetExceeded, step=step, owner=error.owner, **figures)
    if not run.has_ended:
        run.record(CompensationStarted, cause=run.progress.failure)


def stop(run: Run, cause: Failure) -> None:
    """End a run that cannot complete, once what it had started has been undone."""
    if run.progress.to_undo:
        compensate(run, cause)
    else:
        end(run, cause)


def compensate(run: Run, cause: Failure) -> None:
    charges.charge_open_attempts(run)
    run.record(CompensationStarted, cause=cause)


def conclude(run: Run) -> None:
    """There is nothing left to do, or to undo."""
    if run.progress.failure is None:
        run.record(Completed)
    else:
        end(run, run.progress.failure)


def end(run: Run, cause: Failure) -> None:
    charges.charge_open_attempts(run)
    if cause.kind == "cancelled":
        run.record(Cancelled, reason=cause.message)
    else:
        run.record(Failed, failure=cause)
