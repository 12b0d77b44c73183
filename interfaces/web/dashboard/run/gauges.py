"""A gauge for each of a run's budgets."""

from typing import NamedTuple

from .....application.queries.shared_budgets import SharedBudget
from .....domain.budgets.budget import LIMITS
from .....domain.budgets.meters import SHARED
from .....domain.definitions.steps.handlers import ForEach
from .....domain.run.aggregate import Run
from .....domain.status import WorkflowStatus
from .. import formatting
from .attempt_spans import Entry

_LABELS = {
    "max_transitions": "Transitions",
    "max_for_each_items": "Widest for_each",
    "max_state_bytes": "State bytes",
    "max_cost_units": "Cost units",
    "max_started_workflows": "Started workflows",
    "max_tree_cost_units": "Tree cost units",
    "max_tree_workflows": "Tree workflows",
}


class Gauge(NamedTuple):
    limit: str
    label: str
    used: int | None
    """Unknown for a tree in a replay, since it counts other runs."""
    allowed: int | None
    in_flight: int = 0
    needed: int | None = None
    """Set on the limit that stopped the run."""
    suffix: str = ""
    """Tells apart the ids of a stack's gauges."""


def of(
    run: Run, status: WorkflowStatus, entries: list[Entry], stack: list[SharedBudget]
) -> list[Gauge]:
    budget, failure = status.budget, status.failure
    widths = (entry.size for entry in entries if isinstance(entry.step, ForEach))
    usage = {**budget, "state_bytes": budget["public_state_bytes"]}
    usage["for_each_items"] = max(widths, default=0)
    in_flight = {"max_cost_units": run.progress.budget.reserved + run.progress.budget.held}
    needed = {failure.limit: failure.needed} if failure else {}
    gauges = [
        Gauge(
            limit,
            _LABELS[limit],
            usage.get(limit.removeprefix("max_")),
            budget.get(limit),
            in_flight.get(limit, 0),
            needed.get(limit),
        )
        for limit in LIMITS
        if limit in budget or not limit.startswith("max_tree")
    ]
    for at, shared in enumerate(stack):
        label = f"{shared.name}, {formatting.period(shared.per)}"
        refused = needed.get(SHARED) if failure and failure.owner in (shared.name, None) else None
        figures = shared.cost_units, shared.max_cost_units, shared.in_flight, refused
        gauges.append(Gauge(SHARED, label, *figures, f"-{at}" if at else ""))
    return gauges
