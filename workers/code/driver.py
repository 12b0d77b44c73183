"""Bringing a function up to date with its run, and recording what it asks for next."""

import asyncio
from typing import Any

from ...application.registry.blueprint import Blueprint
from ...application.runtime import Runtime
from ...domain.commands import code, progression
from ...domain.errors import BudgetExceededError, NotDurableError, PayloadError
from ...domain.events.lifecycle import Dispatched
from ...domain.run.aggregate import Run, RunEvent
from ...domain.status import Status
from ...domain.values.state import Update
from ..handlers.large_values import LARGE_BYTES
from .drafts import OUTCOMES, Draft
from .execution import Execution, Mismatch
from .requests import Request
from .workflow_run import new_execution

MAX_OPEN_STEPS = 100_000

_MOST_EVENTS_OF_A_SHORT_REPLAY = 1000


class Driver:
    """Keeps one run's function in memory between rounds."""

    __slots__ = ("execution", "expects_conflicts")

    def __init__(self) -> None:
        self.execution: Execution | None = None
        self.expects_conflicts = False
        """A refused round can cost a replay, so where one is likely, the run is read before it."""

    def drive(self, run: Run, runtime: Runtime, worker: str) -> bool:
        """Returns whether this worker's function stands where the run does."""
        progress, self.expects_conflicts = run.progress, False
        if not _needs_its_function(run):
            return run.is_active
        execution, draft, events = catch_up(self.execution, run, runtime)
        self.execution = execution
        self.expects_conflicts = execution.is_wary or bool(progress.signals)
        try:
            execution.follow(events, run)
        except Mismatch as mismatch:
            self.close()
            code.block(run, worker, mismatch.recorded, mismatch.asked)
            return False
        code.unblock(run)
        _record(execution, draft, run, runtime)
        execution.version = run.version
        if execution.started_over_at != progress.started_over_at:
            self.close()
        return True

    def is_far_behind(self, run: Run) -> bool:
        """Whether the next drive has a long history to go through, or a large state to decode."""
        heard = self.execution.version if self.execution else 0
        unheard = run.version - max(heard, run.progress.started_over_at)
        is_long = unheard > _MOST_EVENTS_OF_A_SHORT_REPLAY
        is_large = not heard and run.progress.state.contents_size >= LARGE_BYTES
        return (is_long or is_large) and _needs_its_function(run)

    def confirm(self) -> None:
        if self.execution:
            self.execution.confirm()

    def roll_back(self) -> None:
        if self.execution:
            self.execution.roll_back()

    def close(self) -> None:
        if self.execution:
            self.execution.close()
        self.execution = None


def _needs_its_function(run: Run) -> bool:
    progress = run.progress
    has_news = bool(progress.unread_since or progress.mismatch)
    return run.is_active and (
        has_news or any(each.step.calls() for each in progress.step_runs.of_each_status())
    )


def catch_up(
    execution: Execution | None, run: Run, runtime: Runtime
) -> tuple[Execution, Draft, list[RunEvent]]:
    """The cached function if it still holds, or else a new one with the whole history to go."""
    committed = run.version - len(run.new_events)
    if execution and _still_holds(execution, run):
        events, draft = _unseen(execution, run, runtime, committed), execution.draft
        if not (draft and draft.is_refused):
            execution.draft = draft or Draft(committed)
            return execution, execution.draft, events
        if (news := draft.news_in(events, committed)) is not None:
            execution.draft = Draft(committed, draft.heard)
            return execution, execution.draft, news
    is_wary = bool(execution and execution.draft)
    if execution:
        execution.close()
    execution = new_execution(run, runtime.registry)
    execution.draft, execution.is_wary = Draft(committed), is_wary
    return execution, execution.draft, _unseen(execution, run, runtime, committed)


def _still_holds(execution: Execution, run: Run) -> bool:
    is_alike = run.progress.asyncio_version in (None, execution.loop.asyncio_version)
    is_alike = is_alike and execution.started_over_at == run.progress.started_over_at
    return is_alike and execution.revivals == run.progress.revivals


def _unseen(execution: Execution, run: Run, runtime: Runtime, committed: int) -> list[RunEvent]:
    fresh = run.new_events[max(execution.version - committed, 0) :]
    if execution.version >= committed or _has_missed_only_attempts(execution, run, fresh):
        return fresh
    if run.version == 1:
        return [Dispatched.of(run)]
    return runtime.store.runs.history(run.id, execution.version, committed) + fresh


def _has_missed_only_attempts(execution: Execution, run: Run, fresh: list[RunEvent]) -> bool:
    """Whether no step was opened or closed, other than by these events, since it last went on."""
    requests, progress = execution.requests, run.progress
    closed = sum([type(event) in OUTCOMES for event in fresh])
    return (
        progress.phase is Status.RUNNING
        and not (execution.draft and execution.draft.is_refused)
        and 0 < requests.count == progress.step_run_count
        and len(requests.open) == len(progress.step_runs) + closed
    )


def _record(execution: Execution, draft: Draft, run: Run, runtime: Runtime) -> None:
    ending, requests, replies = execution.ending, execution.requests, execution.replies
    next_state = None if execution.fault else execution.next_state
    # What it asked for just before starting over is dropped, and the next round gets those numbers.
    visits = requests.count if next_state is None else run.progress.step_run_count
    for token, value, last_visit in replies.unrecorded:
        code.reply(run, token, value, min(last_visit, visits))
    draft.replies += replies.unrecorded
    replies.unrecorded.clear()
    draft.published |= execution.unpublished
    if next_state is not None:
        is_state_replaced = run.progress.phase is Status.RUNNING
        if is_state_replaced or _publish(execution, run, None):
            code.start_over(run, next_state, replies.unanswered(), execution.now)
        return
    error = execution.fault or (_error_of(ending) if ending else None)
    if error is None and not (ending or requests.open):  # A user's error may itself be false.
        error = NotDurableError(
            "The workflow awaits something that is not durable, and that nothing will ever finish. "
            "Await only the calls of `run`, and tasks that are made of them."
        )
    if error is None and not ending and len(requests.open) > MAX_OPEN_STEPS:
        error = PayloadError(
            f"The workflow has {len(requests.open):,} steps open at once, and the limit is "
            f"{MAX_OPEN_STEPS:,}. Ask for them in batches, or use run.for_each."
        )
    draft.is_repeatable &= not execution.new_patches
    if not _publish(execution, run, ending if error is None else None):
        return
    for patch, since in execution.new_patches.items():
        code.patch(run, patch, since)
    execution.new_patches.clear()
    if error is not None:
        code.fail(run, error, execution.now)
    elif ending:
        code.finish(run, execution.now)
    else:
        draft.asked += requests.asked
        _ask(execution, run, runtime)


def _ask(execution: Execution, run: Run, runtime: Runtime) -> None:
    while execution.requests.asked:
        asked = execution.requests.asked.popleft()
        if isinstance(asked, Request):
            if isinstance(asked.child, Blueprint):
                runtime.catalog.record(asked.child)
            code.request(
                run, asked.step, asked.input, execution.now, execution.loop.asyncio_version
            )
        else:
            code.abandon(run, asked.visit, asked.step)
    code.suspend(run)


def _publish(execution: Execution, run: Run, ending: asyncio.Task[Any] | None) -> bool:
    """This comes first. If it is refused, a revived run finds the function's news still unread."""
    if not (execution.unpublished or ending):
        return True
    update, execution.unpublished = Update(execution.unpublished), {}
    try:
        if ending and run.progress.phase is Status.RUNNING:
            update.put |= Update.of_data(ending.result(), "The workflow's result").put
        code.publish(run, update)
    except BudgetExceededError as error:
        progression.exceed(run, None, error)
        return False
    except PayloadError as error:
        code.fail(run, error, execution.now)
        return False
    return True


def _error_of(ending: asyncio.Task[Any]) -> BaseException | None:
    error = asyncio.CancelledError() if ending.cancelled() else ending.exception()
    while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
        error = error.exceptions[0]
    return error
