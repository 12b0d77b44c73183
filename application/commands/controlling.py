"""An operator's commands on a run."""

from collections.abc import Mapping
from contextlib import suppress

from ...domain import arguments
from ...domain.budgets.budget import TREE_LIMITS
from ...domain.commands import children, controls
from ...domain.errors import (
    ArgumentError,
    DamagedStreamError,
    RunNotFoundError,
    RunStateError,
    WorkflowNotFoundError,
)
from ...domain.run.aggregate import Run
from ...domain.status import Status
from ...domain.values import ids
from ...domain.values.ids import RunId
from ...infrastructure.maintenance import purging
from .. import options
from ..runtime import Runtime
from ..sessions import starting
from . import covered_trees


def cancel(runtime: Runtime, run_id: RunId, reason: str) -> None:
    reason = arguments.reason(reason)
    cancel_descendants(runtime, runtime.change(run_id, lambda run: controls.cancel(run, reason)))


def cancel_descendants(runtime: Runtime, run: Run) -> None:
    """The run's own commit also left this as due work, so a crash here leaves none running."""
    seen: set[str] = set()
    # A descendant may start more runs just before it is reached, hence the second look.
    while unseen := [row for row in _descendants(runtime, run) if row[0] not in seen]:
        for descendant_id, status in unseen:
            seen.add(descendant_id)
            if not status.has_ended:
                runtime.change(descendant_id, lambda child: controls.cancel_with(child, run.id))


def pause(runtime: Runtime, run_id: RunId, reason: str) -> None:
    reason = arguments.reason(reason)
    runtime.change(run_id, lambda run: controls.pause(run, reason))


def resume(runtime: Runtime, run_id: RunId, reason: str) -> None:
    reason = arguments.reason(reason)
    runtime.catalog.require_budgets_of(runtime.load(run_id))
    runtime.change(run_id, lambda run: controls.resume(run, reason))


def retry(runtime: Runtime, run_id: RunId, reason: str) -> None:
    reason, run = arguments.reason(reason), runtime.load(run_id)
    controls.check_retry(run)
    starting.require_free(runtime.store, run, "retried")
    runtime.catalog.require_budgets_of(run)
    # Children go first, or their parent would hear again that they had failed.
    for descendant_id in reversed(_failed_beneath(runtime, run)):
        with suppress(RunStateError):  # Its parent will then fail again, and say why.
            runtime.change(descendant_id, lambda child: controls.retry(child, reason))
    runtime.change(run.id, lambda run: controls.retry(run, reason))


def raise_budget(runtime: Runtime, run_id: RunId, reason: str, limits: Mapping[str, int]) -> None:
    reason, limits = arguments.reason(reason), options.limits(limits)
    if not limits:
        raise ArgumentError("Name at least one limit to raise, such as max_cost_units.")
    runtime.catalog.require_budgets_of(run := runtime.load(run_id))
    if tree_limits := limits.keys() & TREE_LIMITS:
        controls.raise_budget(run.copy(), limits, reason)  # A refusal must change nothing.
        covered_trees.meter_beneath(runtime, run)
    run = runtime.change(run_id, lambda run: controls.raise_budget(run, limits, reason))
    if tree_limits:
        _continue_tree(runtime, run, tree_limits, reason)


def purge(runtime: Runtime, run_id: RunId) -> None:
    runtime.inbox.process_readable([checked := ids.run_id(run_id)])
    # A run that is damaged, or whose dispatch is, must still be erased.
    with suppress(DamagedStreamError, RunNotFoundError, WorkflowNotFoundError):
        if covered_trees.may_be_within_one(run := runtime.store.runs.get(checked).run):
            purging.purgeable(runtime.store, checked)  # A refusal must change nothing.
            covered_trees.meter_around(runtime, run)
    purging.purge(runtime.store, checked)


def _continue_tree(runtime: Runtime, head: Run, limits: set[str], reason: str) -> None:
    """Retry the runs that these limits stopped, and the parents that failed with them."""
    revived: set[str] = set()
    parents: set[str | None] = set()

    def revive(run: Run) -> None:
        failure = run.progress.failure
        if failure and (failure.limit in limits or revived & {*children.outstanding(run)}):
            controls.retry(run, reason)
            revived.add(run.id)
            parents.add(run.progress.origin.parent_id)

    for run_id, status in reversed([(head.id, head.status), *_descendants(runtime, head)]):
        if status is Status.FAILED or run_id in parents:  # It may have failed since it was listed.
            with suppress(RunStateError):
                runtime.change(run_id, revive)


def _failed_beneath(runtime: Runtime, run: Run) -> list[str]:
    """Parents come before their children."""
    found, waiting = {run.id: None}, [run]
    while waiting:
        for child_id in children.outstanding(waiting.pop()):
            with suppress(RunNotFoundError):
                if (
                    child_id not in found
                    and (child := runtime.load(child_id)).status is Status.FAILED
                ):
                    found[child_id] = None
                    waiting.append(child)
    return list(found)[1:]


def _descendants(runtime: Runtime, run: Run) -> list[tuple[str, Status]]:
    """Parents come before their children."""
    rows = runtime.database.fetch("descendants", id=run.id)
    return [(run_id, Status(status)) for run_id, _, status in rows]
