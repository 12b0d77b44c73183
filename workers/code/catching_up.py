"""Finding the events that a run's function has yet to go through, with as few reads as can be."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ...application.core import Core
from ...domain.events.base import RunEvent
from ...domain.events.lifecycle import Dispatched
from ...domain.run import Run
from ...domain.status import Status
from .drafts import OUTCOMES, Draft
from .execution import Execution

if TYPE_CHECKING:
    from ..residents import Resident


def catch_up(resident: Resident, run: Run, app: Core) -> tuple[Execution, Draft, list[RunEvent]]:
    """The cached function if it still holds, or else a new one with the whole history to go."""
    execution, committed = resident.execution, run.version - len(run.new_events)
    if execution and execution.revivals == run.progress.revivals:
        events, draft = _unseen(execution, run, app, committed), execution.draft
        if not (draft and draft.is_refused):
            execution.draft = draft or Draft(committed)
            return execution, execution.draft, events
        if (news := draft.news_in(events, committed)) is not None:
            execution.draft = Draft(committed, draft.heard)
            return execution, execution.draft, news
    is_wary = bool(execution and execution.draft)
    resident.drop_execution()
    execution = resident.execution = Execution(run, app._registry)
    execution.draft, execution.is_wary = Draft(committed), is_wary
    return execution, execution.draft, _unseen(execution, run, app, committed)


def _unseen(execution: Execution, run: Run, app: Core, committed: int) -> list[RunEvent]:
    fresh = run.new_events[max(execution.version - committed, 0) :]
    if execution.version >= committed or _has_missed_only_attempts(execution, run, fresh):
        return fresh
    if run.version == 1:
        return [_dispatch_of(run)]
    return app._store.runs.history(run.id, execution.version, committed) + fresh


def _has_missed_only_attempts(execution: Execution, run: Run, fresh: list[RunEvent]) -> bool:
    """Whether no step was opened or closed, other than by these events, since it last went on."""
    requests, progress = execution.requests, run.progress
    closed = sum([type(event) in OUTCOMES for event in fresh])
    return (
        progress.phase is Status.RUNNING
        and not (execution.draft and execution.draft.is_refused)
        and 0 < requests.count == progress.visit_count
        and len(requests.open) == len(progress.visits) + closed
    )


def _dispatch_of(run: Run) -> Dispatched:
    """All that the function needs of the first event, which is then not read a second time."""
    return Dispatched(
        originator_id=run.id,
        originator_version=1,
        timestamp=run.created_on,
        workflow=run.definition.name,
        definition_hash=run.definition.hash,
        encoded_state=run.progress.state.entries,
    )
