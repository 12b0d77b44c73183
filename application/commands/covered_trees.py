"""Giving covered trees meters of their own, before something that their cover would not survive.

The cover holds until this is over, so it may take many commits, and may be cut short and repeated.
"""

from contextlib import suppress
from functools import partial

from ...domain.budgets.nested_trees import ALWAYS_METERED
from ...domain.commands import controls
from ...domain.errors import RunNotFoundError
from ...domain.run.aggregate import Run
from ..runtime import Runtime


def may_be_within_one(run: Run) -> bool:
    return run.progress.origin.trees[ALWAYS_METERED:] not in ((), (run.id,))


def meter_beneath(runtime: Runtime, head: Run) -> None:
    """Before the head's limit is raised."""
    if head.id in head.progress.origin.trees[ALWAYS_METERED:]:
        _meter_from(runtime, head.id)


def meter_around(runtime: Runtime, run: Run) -> None:
    """Before a fork or a purge, after which parents and children no longer tell what was spent."""
    _meter_from(runtime, run.progress.origin.trees[ALWAYS_METERED])


def _meter_from(runtime: Runtime, head: str) -> None:
    """A run's children are listed once it has joined, so any later child is born joined."""
    waiting = [(head, tuple[str, ...]())]
    while waiting:
        run_id, ancestors = waiting.pop()
        with suppress(RunNotFoundError):
            run = runtime.change(run_id, partial(controls.join_trees, ancestors=ancestors))
            children = runtime.database.fetch("child_ids", id=run_id)
            waiting += [(child_id, run.progress.origin.trees) for (child_id,) in children]
