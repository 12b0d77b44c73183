"""Moving a run on. Every step of either front end is admitted, completed or refused here."""

from dataclasses import replace
from datetime import datetime
from itertools import count
from typing import Any

from ..budgets.budget import shortfall
from ..definitions.definition import Definition
from ..definitions.routing import Routing
from ..definitions.steps.base import RESULT, Done
from ..definitions.steps.handlers import Undo
from ..definitions.steps.signals import SignalWait, WaitForSignal
from ..errors import BudgetExceededError, PayloadError, StepFailedError
from ..events.code import StepFailed
from ..events.lifecycle import (
    BudgetExceeded,
    Cancelled,
    CompensationStarted,
    Completed,
    Dispatched,
    Failed,
    Started,
)
from ..events.messages import SignalTaken
from ..events.steps import StepCompleted, StepUndone
from ..failure import Failure
from ..run.aggregate import Run
from ..run.step_run import StepRun
from ..scheduling import mail, timeline
from . import charges

REFUSALS = (BudgetExceededError, PayloadError, StepFailedError)
Refusal = BudgetExceededError | PayloadError | StepFailedError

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


def advance(run: Run, heard_until: datetime | None = None) -> None:
    """Record all that follows with no handler and no other run, in the order of `timeline`.

    In code that is one thing at a time, since the function's answer may change what comes next.
    A run that waits for others, or for its session's mail, goes only as far as `heard_until`: its
    caller has told it of all that came before that time.
    """
    progress = run.progress
    heard_until = None if progress.starts_at and _starts(run, progress.starts_at) else heard_until
    for rounds in count():
        if not run.is_active or progress.mismatch:
            expire(run)
        if not run.is_active or progress.unread_since or progress.starts_at:
            return
        deadline = timeline.passed_deadline(run)
        is_through = not (progress.step_runs or run.definition.code)
        if is_through and (not deadline or (progress.as_of or run.modified_on) < deadline):
            conclude(run, progress.as_of)
            return
        at, step_runs = _earliest(run)
        if not (step_runs or deadline):
            return
        if deadline and (not step_runs or deadline <= at):
            at, step_runs = deadline, []
        is_due_work = not step_runs or timeline.ends_at(run, step_runs[0])
        if is_due_work and _is_left_to_a_worker(run, at, rounds, heard_until):
            return
        if not step_runs:
            expire(run)
        for step_run in step_runs:
            advance_step(run, step_run, timeline.ending_as_of(run, step_run, at))


def _starts(run: Run, at: datetime) -> bool:
    """If so, its caller has told it nothing for the wait that it may have begun."""
    if is_due := run.is_active and at <= run.now:
        run.record(Started, as_of=timeline.if_late(run, at))
    return is_due


def _is_left_to_a_worker(run: Run, at: datetime, rounds: int, heard_until: datetime | None) -> bool:
    if heard_until is None or rounds:  # The caller knew nothing of a wait that has begun since.
        return rounds >= _MAX_ROUNDS or bool(timeline.child_waits(run) or mail.waits(run))
    return at > heard_until


def _earliest(run: Run) -> tuple[datetime, list[StepRun]]:
    """The steps that are first to end, of those that can, and their time."""
    earliest, step_runs = run.now, list[StepRun]()
    for step_run in run.progress.step_runs.ending(run.now):
        at = timeline.ends_at(run, step_run)
        if at is None and _ending(run, step_run):
            at = run.now if step_run.has_begun else step_run.entered_at
        if at == earliest:
            step_runs.append(step_run)
        elif at and at < earliest:
            earliest, step_runs = at, [step_run]
    return earliest, step_runs


def expire(run: Run) -> None:
    """Stop the run if its deadline has passed, whatever it has yet to take."""
    if deadline := timeline.passed_deadline(run):
        message = f"The run did not complete within {run.definition.deadline_seconds:g} s."
        failure = Failure("deadline_exceeded", run.current_step, message)
        stop(run, failure, timeline.if_late(run, deadline))


def advance_step(run: Run, step_run: StepRun, as_of: datetime | None = None) -> None:
    if not run.is_active or step_run.number not in run.progress.step_runs:
        return
    if run.progress.unread_since and isinstance(step_run.step, SignalWait):
        return  # What the function has yet to hear may end this wait, and a signal would be lost.
    ending = _ending(run, step_run)
    if isinstance(ending, Done):
        try:
            complete(run, step_run, ending, as_of)
        except REFUSALS as refusal:
            refuse(run, step_run, refusal, as_of)
    elif ending:
        refuse(run, step_run, ending, as_of)


def _ending(run: Run, step_run: StepRun) -> Done | Refusal | None:
    try:
        if done := step_run.outcome(run.id, run.progress, run.now):
            return done
        if work := step_run.unpaid_work():
            run.progress.budget.admit(work)
    except REFUSALS as refusal:
        return refusal.with_traceback(None)  # Or its caller's frame would keep the run in a cycle.
    return None


def complete(run: Run, step_run: StepRun, done: Done, as_of: datetime | None = None) -> None:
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
        if not progress.budget.has_room_for_state(progress.state.size_bound(update)):
            progress.budget.admit_state(progress.state.size_after(update))
        put, extend = progress.state.difference(update)
        drop = update.drop and tuple(key for key in update.drop if key in progress.state.entries)
        effect = {"put": put, "extend": extend, "drop": drop, "next_step": update.next_step}
        effect["deltas"] = progress.state.deltas_for(put)
    if done.used_signals:
        _note_taking(run, step_run, done.used_signals)
    run.record_at(
        step_run,
        StepCompleted,
        as_of=as_of,
        used_signals=done.used_signals,
        cost_units=charges.running_cost(step_run),
        **effect,
    )


def _note_taking(run: Run, step_run: StepRun, names: tuple[str, ...]) -> None:
    step, progress = step_run.step, run.progress
    expects_reply = isinstance(step, WaitForSignal) and step.expects_reply
    for name in names if expects_reply or progress.session else ():
        fields = {"after_visit": progress.step_run_count, "expects_reply": expects_reply}
        run.record_at(step_run, SignalTaken, token=progress.signals.oldest(name).token, **fields)


def refuse(run: Run, step_run: StepRun, refusal: Refusal, as_of: datetime | None = None) -> None:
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
        _fail_step(run, step_run, failure, as_of)
    else:
        stop(run, failure, as_of)


def _fail_step(run: Run, step_run: StepRun, failure: Failure, as_of: datetime | None) -> None:
    name = step_run.step.name
    try:
        if not step_run.has_begun:
            run.progress.budget.admit_transition()
    except BudgetExceededError as error:
        exceed(run, name, error)
    else:
        cost = charges.running_cost(step_run)
        run.record_at(step_run, StepFailed, failure=failure, cost_units=cost, as_of=as_of)


def exceed(
    run: Run, step: str | None, error: BudgetExceededError, *, refused_token: int = 0
) -> None:
    """`refused_token` is that of an attempt whose hold a tree or a shared budget refused."""
    charges.charge_open_attempts(run, but=refused_token)
    figures = {"limit": error.limit, "allowed": error.allowed, "needed": error.needed}
    run.record(BudgetExceeded, step=step, owner=error.owner, shortfall=shortfall(error), **figures)
    if not run.has_ended:
        run.record(CompensationStarted, cause=run.progress.failure)


def stop(run: Run, cause: Failure, as_of: datetime | None = None) -> None:
    """End a run that cannot complete, once what it had started has been undone."""
    if run.progress.to_undo:
        compensate(run, cause)
    else:
        end(run, cause, as_of)


def compensate(run: Run, cause: Failure) -> None:
    charges.charge_open_attempts(run)
    run.record(CompensationStarted, cause=cause)


def conclude(run: Run, as_of: datetime | None) -> None:
    """There is nothing left to do, or to undo."""
    if run.progress.failure is None:
        run.record(Completed, as_of=as_of)
    else:
        end(run, run.progress.failure)


def end(run: Run, cause: Failure, as_of: datetime | None = None) -> None:
    charges.charge_open_attempts(run)
    if cause.kind == "cancelled":
        run.record(Cancelled, reason=cause.message)
    else:
        run.record(Failed, failure=cause, as_of=as_of)
