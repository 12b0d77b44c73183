"""What a run needs from workers. The queue of due work is this, kept in a table."""

from datetime import datetime, timedelta
from typing import NamedTuple

from .commands import attempts
from .events.code import MAX_UNFIT_WORKERS
from .meters import Gate
from .run import Run
from .status import Status
from .steps.signals import SignalWait
from .suspicion import Suspicion
from .visit import Visit

LEASE = "lease:"
CHORE = "chore"

_BLOCKED_PAUSE = timedelta(minutes=1)


class Lane(NamedTuple):
    """Who may take a piece of work. Work in one lane is alike, so claims skip whole lanes."""

    queue: str = ""
    """Empty for a chore that runs no code of the user's, and so may go to any worker."""
    handler: str | None = None
    code: str | None = None
    unfit_workers: tuple[str, ...] = ()
    gate: Gate | None = None
    suspicion: Suspicion = Suspicion.NONE


ANY_WORKER = Lane()


class Demand(NamedTuple):
    lane: Lane
    due_at: datetime | None = None
    """Absent if it is due now. A lease has none either: heartbeats keep putting it off."""


_LEASED = Demand(ANY_WORKER)


def demands(run: Run) -> dict[str, Demand]:
    """By slot. This depends on the events alone, so two versions can be compared."""
    progress = run.progress
    found: dict[str, Demand] = {}
    if run.has_ended:
        return found
    chore_at = progress.deadline_at if progress.phase is Status.RUNNING else None
    for worker in progress.draining.values():
        found[LEASE + worker] = _LEASED
    if run.is_active and (progress.unread_since or progress.mismatch):
        # With more unfit workers than a run remembers, they would take turns without end.
        is_crowded = progress.mismatch and len(progress.unfit_workers) == MAX_UNFIT_WORKERS
        due_at = run.modified_on + _BLOCKED_PAUSE if is_crowded else None
        found["code"] = Demand(_lane(run), due_at)
    for visit in progress.visits.values():
        for task in visit.running.values():
            found[f"{LEASE}{task.worker}"] = _LEASED
        if progress.is_paused:
            continue
        # A wait for a signal cannot end until the function has heard its news.
        at = visit.step.due_at(visit)
        if at and not (progress.unread_since and isinstance(visit.step, SignalWait)):
            chore_at = min(at, chore_at or at)
        if visit.has_tasks_left and not progress.mismatch:
            _add_tasks(found, run, visit)
    if chore_at:
        found[CHORE] = Demand(ANY_WORKER, chore_at)
    return found


def _add_tasks(found: dict[str, Demand], run: Run, visit: Visit) -> None:
    for index, at in attempts.affordable_tasks(run, visit):
        handler = visit.call(index).handler
        gate, suspicion = visit.gates.get(handler), visit.suspicion(index)
        slot = f"{'gated' if gate else 'run'}{suspicion or ''}:{handler}"
        if slot not in found or _is_sooner(at, found[slot].due_at):
            found[slot] = Demand(_lane(run, handler, gate, suspicion), at)


def _lane(
    run: Run,
    handler: str | None = None,
    gate: Gate | None = None,
    suspicion: Suspicion = Suspicion.NONE,
) -> Lane:
    queue, unfit = run.progress.origin.routing.queue, tuple(sorted(run.progress.unfit_workers))
    return Lane(queue, handler, run.definition.code_key, unfit, gate, suspicion)


def _is_sooner(first: datetime | None, second: datetime | None) -> bool:
    return second is not None and (first is None or first < second)
