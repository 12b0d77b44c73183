"""Giving up the attempts that wait behind a handler that blocks the event loop."""

from dataclasses import replace

from ...application.runtime import Runtime
from ...domain.commands import attempts
from ...domain.run.aggregate import Run
from ...domain.scheduling.due_work import Capabilities, Lane
from ...infrastructure.projections import presence
from ..handlers.attempt import Attempt
from ..handlers.loop_watch import Blockage
from .run_cache import RunCache


def without_the_loop(capabilities: Capabilities, runtime: Runtime) -> Capabilities:
    handlers = runtime.registry.handlers
    names = frozenset(name for name in capabilities.handlers if not handlers[name].is_async)
    return replace(capabilities, handlers=names)


def stranded(blockage: Blockage, cache: RunCache, runtime: Runtime, worker: str) -> list[Attempt]:
    """One that has begun would be called twice, so it goes only to get away from a long wait."""
    waiting = [
        (attempt, cached.tracked.run)
        for cached in cache.in_hand.values()
        if cached.tracked and not (cached.is_busy or cached.unlaunched)
        for attempt in cached.attempts.values()
        if (attempt.task or attempt.handler.is_async)
        and not (attempt.is_cancelled or attempt is blockage.culprit)
    ]
    live = presence.live_workers(runtime.database) if waiting and blockage.is_overdue else []
    others = [each for each in live if each.worker != worker]
    return [each for each, run in waiting if not each.task or _can_move(each, run, others)]


def _can_move(attempt: Attempt, run: Run, others: list[Capabilities]) -> bool:
    step_run = attempts.open_step_run(run, attempt.ticket)
    if step_run is None or step_run.call(attempt.ticket.task).max_attempts == 1 or attempt.holds:
        return False
    lane = Lane(run.progress.origin.routing.queue, attempt.handler.name, run.definition.code_key)
    return any(other.can_take(lane) for other in others)
