"""What a workflow written as code asks of its run."""

from asyncio import CancelledError
from dataclasses import replace
from datetime import datetime

from ..definitions.steps import AnyStep
from ..definitions.steps.flow import Delay
from ..errors import BudgetExceededError, NotDurableError, StepFailedError
from ..events.code import (
    Blocked,
    Patched,
    StartedOver,
    StatePublished,
    StepAbandoned,
    StepRequested,
    Suspended,
    Unblocked,
)
from ..events.messages import Replied
from ..failure import Failure
from ..run.aggregate import Run
from ..run.progress import AsyncioVersion
from ..scheduling.timeline import LEAST_STEP, if_late, passed_deadline
from ..status import Status
from ..values.state import State, Update
from . import charges, progression


def request(
    run: Run,
    step: AnyStep,
    given: dict[str, bytes],
    asked_at: datetime,
    asyncio_version: AsyncioVersion,
) -> None:
    if type(step) is Delay and step.until and _is_past_deadline(run, asked_at):
        # Or it could come before the deadline, and a loop of such timers would never end.
        step = step.model_copy(update={"until": max(step.until, asked_at)})
    as_of = if_late(run, asked_at)
    as_of = as_of if as_of and _is_backdated(run, step, as_of) else None
    pinned = None if run.progress.asyncio_version else asyncio_version
    run.record(StepRequested, step=step, input=given, as_of=as_of, asyncio_version=pinned)


def _is_past_deadline(run: Run, at: datetime) -> bool:
    deadline = passed_deadline(run)
    return deadline is not None and deadline <= at


def _is_backdated(run: Run, step: AnyStep, as_of: datetime) -> bool:
    """A timer beside work that has yet to start may be its timeout, and must not run out first."""
    if step.begins_with_a_worker():
        return bool(run.progress.timers_set_after(as_of))
    return step.kind != "delay" or not any(
        each.step.begins_with_a_worker() and not each.has_begun and each.entered_at > as_of
        for each in run.progress.step_runs.last_unbegun()
    )


def abandon(run: Run, number: int, step: str) -> None:
    step_run = run.progress.step_runs.get(number)
    cost = charges.running_cost(step_run) if step_run else 0
    run.record(StepAbandoned, step=step, visit=number, cost_units=cost)


def suspend(run: Run) -> None:
    """The function has heard all its news, and waits."""
    if run.progress.unread_since:
        run.record(Suspended)


def publish(run: Run, update: Update) -> None:
    """Raises if the state would be too large."""
    state = run.progress.state
    if update.put:
        run.progress.budget.admit_state(state.size_after(update))
        put, extend = state.difference(update)
        if put or extend:
            run.record(StatePublished, put=put, extend=extend, deltas=state.deltas_for(put))


def reply(run: Run, token: str, value: bytes, last_visit: int) -> None:
    run.record(Replied, token=token, value=value, last_visit=last_visit)


def start_over(
    run: Run, state: dict[str, bytes], unanswered: tuple[str, ...], at: datetime
) -> None:
    """If a budget refuses, nothing is given up, and a revived run comes to this point again."""
    progress = run.progress
    if progress.phase is not Status.RUNNING:  # It is cleaning up, and must not begin again.
        finish(run, at)
        return
    if progress.unread_since == progress.started_over_at:  # No step has held it to its deadline.
        at += LEAST_STEP
        if _is_past_deadline(run, at):
            progression.expire(run)
            return
    try:
        progress.budget.require("max_transitions", progress.budget.transitions + 1)
        progress.budget.admit_state(State().changed(state, {}, ()).size)
    except BudgetExceededError as error:
        progression.exceed(run, None, error)
        return
    _abandon_all(run)
    fields = {"last_visit": progress.step_run_count, "unanswered": unanswered}
    run.record(StartedOver, encoded_state=state, as_of=if_late(run, at), **fields)


def patch(run: Run, name: str, since: int) -> None:
    run.record(Patched, patch=name, since=since)


def block(run: Run, worker: str, recorded: str, asked: str) -> None:
    run.record(Blocked, worker=worker, recorded=recorded, asked=asked)


def unblock(run: Run) -> None:
    if run.progress.mismatch:
        run.record(Unblocked)


def finish(run: Run, at: datetime) -> None:
    """The function has returned. What it left open is given up."""
    _abandon_all(run)
    progression.conclude(run, if_late(run, at))


def _abandon_all(run: Run) -> None:
    for step_run in tuple(run.progress.step_runs.values()):
        abandon(run, step_run.number, step_run.step.name)


def fail(run: Run, error: BaseException, at: datetime) -> None:
    """The function has raised, or done what cannot be recorded."""
    cause = run.progress.failure
    if isinstance(error, StepFailedError):
        failure = error.failure
    else:
        failure = replace(Failure.of_exception(error, None), kind="workflow_failed")
    if cause and isinstance(error, CancelledError | NotDurableError):
        failure = cause
    elif cause:
        message = f"{failure.message} (while cleaning up, after: {cause})"
        failure = replace(failure, kind="compensation_failed", message=message)
    progression.end(run, failure, if_late(run, at))
