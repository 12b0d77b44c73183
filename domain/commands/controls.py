"""What an operator can do to a run."""

from collections.abc import Set
from datetime import timedelta

from ..budgets.budget import RUN_LIMITS, TREE_LIMITS, way_out
from ..budgets.meters import SHARED
from ..errors import ArgumentError, BudgetExceededError, RunEndedError, RunStateError
from ..events.lifecycle import (
    BudgetRaised,
    Paused,
    Resumed,
    Retried,
    TreesJoined,
    cancellation,
)
from ..run.aggregate import Run
from ..status import Status
from . import progression
from .children import outstanding

_CLEANUP_GRACE = timedelta(minutes=1)  # Or a double click or a resent request would skip it.


def cancel(run: Run, reason: str) -> None:
    """Code may clean up without end, so a later cancellation cuts that short."""
    _require_unfinished(run, "cancelled")
    since = run.progress.compensating_since
    if run.definition.code and since and run.now >= since + _CLEANUP_GRACE:
        progression.end(run, cancellation(run.current_step, reason))
    else:
        _begin_cancelling(run, reason)


def cancel_with(run: Run, ancestor_id: str) -> None:
    """This is safe to repeat, as it must be: the caller and a worker both pass it on."""
    if not run.has_ended:
        _begin_cancelling(run, f"It is no longer wanted by run {ancestor_id}.")


def _begin_cancelling(run: Run, reason: str) -> None:
    progress, cause = run.progress, cancellation(run.current_step, reason)
    if progress.mismatch:  # No worker can run this function, and so none can unwind it.
        progression.end(run, cause)
    elif progress.phase is Status.RUNNING and run.definition.code and progress.step_run_count:
        progression.compensate(run, cause)
    elif progress.phase is Status.RUNNING:
        progression.stop(run, cause)
    else:  # It is being undone already, and only a pause could keep it from ending.
        resume(run, reason)


def pause(run: Run, reason: str) -> None:
    _require_unfinished(run, "paused")
    if not run.progress.is_paused:
        run.record(Paused, reason=reason)


def resume(run: Run, reason: str) -> None:
    _require_unfinished(run, "resumed")
    if run.progress.is_paused:
        run.record(Resumed, reason=reason)
        progression.expire(run)  # Time spent paused counts.
        progression.advance(run)


def check_retry(run: Run) -> None:
    failure, limits = run.progress.failure, run.progress.budget.limits
    if run.status is not Status.FAILED or failure is None:
        raise RunStateError(f"Run {run.id} is {run.status}; only a failed run can be retried.")
    _require_not_compensated(run)
    require_its_session(run)
    needed = failure.needed or 0
    if failure.limit == "max_cost_units":  # A refund may have made room since.
        needed += run.progress.corrected_since_stop
    if failure.limit in RUN_LIMITS and needed > limits[failure.limit]:
        error = BudgetExceededError(failure.limit, limits[failure.limit], needed)
        command = way_out(run.id, error)
        raise RunStateError(f"Run {run.id} would break {failure.limit} again. Use: {command}")


def retry(run: Run, reason: str) -> None:
    check_retry(run)
    run.record(Retried, reason=reason, taken_back=tuple(run.progress.failed_step_runs))
    progression.advance(run)


def stopping_budget(run: Run) -> str | None:
    """The shared budget that has stopped the run, if more of it would let the run go on."""
    progress, failure = run.progress, run.progress.failure
    if failure is None or failure.limit != SHARED or progress.was_compensated:
        return None
    return failure.owner or progress.origin.shared_budgets[0]  # An old snapshot names none.


def continue_after_top_up(run: Run, budget: str, continued: Set[str]) -> bool:
    """Retry a run that this budget stopped, or that failed with a child which now goes on."""
    failure = run.progress.failure
    is_by_child = failure and failure.kind == "child_failed"
    if stopping_budget(run) == budget or (is_by_child and continued & {*outstanding(run)}):
        retry(run, f"The shared budget {budget!r} was topped up.")
        return True
    return False


def raise_budget(run: Run, limits: dict[str, int], reason: str) -> None:
    """A run that stopped on one of these limits goes on."""
    progress = run.progress
    if progress.phase is Status.CANCELLED or (
        progress.phase is Status.COMPLETED and limits.keys().isdisjoint(TREE_LIMITS)
    ):
        raise RunEndedError(f"Run {run.id} is {run.status}, so its budget cannot be raised.")
    _require_not_compensated(run)
    for limit, value in limits.items():
        current = progress.budget.limits.get(limit)
        if current is None:
            raise ArgumentError(f"Run {run.id} has no {limit} to raise.{_heads(run, limit)}")
        if value < current:
            raise ArgumentError(f"{limit} of run {run.id} is {current}; {value} would lower it.")
    continues = bool(progress.failure and progress.failure.limit in limits and run.has_ended)
    if continues:
        require_its_session(run)
    run.record(BudgetRaised, limits=limits, reason=reason, continues=continues)
    progression.advance(run)


def require_its_session(run: Run) -> None:
    """Before a run that has ended goes on."""
    if (tie := run.progress.session) and tie.has_left:
        fate = f"has gone on in run {tie.successor_id}" if tie.successor_id else "was ended"
        raise RunStateError(f"Run {run.id} cannot be continued: its session {tie.key!r} {fate}.")


def join_trees(run: Run, ancestors: tuple[str, ...]) -> None:
    """Leave no tree covered, of the run's own and of these, which are its parent's."""
    origin = run.progress.origin
    if origin.tree_cover or not set(origin.trees).issuperset(ancestors):
        known = [head for head in origin.trees if head != run.id]
        run.record(TreesJoined, ancestor_trees=tuple(dict.fromkeys([*ancestors, *known])))


def _heads(run: Run, limit: str) -> str:
    heads = run.progress.origin.trees
    return f" Its tree is limited by run {heads[0]}." if heads and limit in TREE_LIMITS else ""


def _require_unfinished(run: Run, verb: str) -> None:
    if run.has_ended:
        raise RunEndedError(f"Run {run.id} cannot be {verb}: it has already ended as {run.status}.")


def _require_not_compensated(run: Run) -> None:
    if run.progress.was_compensated:
        raise RunStateError(f"Run {run.id} has undone its steps, so it cannot be continued.")
