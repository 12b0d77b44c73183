"""Bringing a function up to date with its run, and recording what it asks for next."""

from __future__ import annotations

import asyncio
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from ...application.core import Core
from ...domain.commands import progression
from ...domain.errors import BudgetExceededError, NotDurableError, PayloadError, StepFailedError
from ...domain.events.code import (
    Blocked,
    Patched,
    StatePublished,
    StepAbandoned,
    StepRequested,
    Suspended,
    Unblocked,
)
from ...domain.failure import Failure
from ...domain.run import Run
from ...domain.state import Update
from ...domain.status import Status
from .catching_up import catch_up
from .drafts import Draft
from .execution import Execution, Mismatch
from .requests import Request

if TYPE_CHECKING:
    from ..residents import Resident


def drive(resident: Resident, run: Run, app: Core, worker: str) -> bool:
    """Returns whether this worker's function stands where the run does."""
    progress = run.progress
    if not run.is_active:
        return False
    has_news = progress.unread_since or progress.mismatch
    if not (has_news or any(visit.step.calls() for visit in progress.visits.values())):
        return True
    execution, draft, events = catch_up(resident, run, app)
    # A refused round can cost a replay, so where one is likely, the run is read before each.
    resident.is_contended |= execution.is_wary or bool(progress.signals)
    try:
        execution.follow(events, run)
    except Mismatch as mismatch:
        resident.drop_execution()
        run.record(Blocked, worker=worker, recorded=mismatch.recorded, asked=mismatch.asked)
        return False
    if progress.mismatch:
        run.record(Unblocked)
    _record(execution, draft, run, app)
    execution.version = run.version
    return True


def _record(execution: Execution, draft: Draft, run: Run, app: Core) -> None:
    ending, requests = execution.ending, execution.requests
    error = execution.fault or (ending and _error_of(ending))
    if not (error or ending or requests.open):
        error = NotDurableError(
            "The workflow awaits something that is not durable, and that nothing will ever finish. "
            "Await only the calls of `run`, and tasks that are made of them."
        )
    draft.published |= execution.unpublished
    draft.is_repeatable &= not execution.new_patches
    if not _publish(execution, run, None if error else ending):
        return
    for patch, since in execution.new_patches.items():
        run.record(Patched, patch=patch, since=since)
    execution.new_patches.clear()
    if error:
        _fail(run, error)
    elif ending:
        for number in tuple(run.progress.visits):
            _abandon(run, number, run.progress.visits[number].step.name)
        progression.conclude(run)
    else:
        draft.asked += requests.asked
        _ask(execution, run, app)


def _ask(execution: Execution, run: Run, app: Core) -> None:
    while execution.requests.asked:
        asked = execution.requests.asked.popleft()
        if isinstance(asked, Request):
            for child in asked.pinned:
                app._catalog.record(child)
            run.record(StepRequested, step=asked.step, input=asked.input)
        else:
            _abandon(run, asked.visit, asked.step)
    if run.progress.unread_since:
        run.record(Suspended)


def _publish(execution: Execution, run: Run, ending: asyncio.Task[Any] | None) -> bool:
    """This comes first. If it is refused, a revived run finds the function's news still unread."""
    if not (execution.unpublished or ending):
        return True
    update, state = Update(execution.unpublished), run.progress.state
    execution.unpublished = {}
    try:
        if ending and run.progress.phase is Status.RUNNING:
            update.put |= Update.of_data(ending.result(), "The workflow's result").put
        if not update.put:
            return True
        run.progress.budget.admit_state(state.size_after(update))
    except BudgetExceededError as error:
        progression.exceed(run, None, error)
        return False
    except PayloadError as error:
        _fail(run, error)
        return False
    put, extend = state.difference(update)
    if put or extend:
        run.record(StatePublished, put=put, extend=extend)
    return True


def _abandon(run: Run, number: int, step: str) -> None:
    visit = run.progress.visits.get(number)
    cost = progression.running_cost(visit) if visit else 0
    run.record(StepAbandoned, step=step, visit=number, cost_units=cost)


def _error_of(ending: asyncio.Task[Any]) -> BaseException | None:
    error = asyncio.CancelledError() if ending.cancelled() else ending.exception()
    while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
        error = error.exceptions[0]
    return error


def _fail(run: Run, error: BaseException) -> None:
    cause = run.progress.failure
    if isinstance(error, StepFailedError):
        failure = error.failure
    else:
        failure = replace(Failure.of_exception(error, None), kind="workflow_failed")
    if cause and isinstance(error, asyncio.CancelledError | NotDurableError):
        failure = cause
    elif cause:
        message = f"{failure.message} (while cleaning up, after: {cause})"
        failure = replace(failure, kind="compensation_failed", message=message)
    progression.end(run, failure)
