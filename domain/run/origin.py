"""Where a run came from: its dispatch, its ancestors and, for a fork, its original."""

from dataclasses import dataclass, field

from ..budgets import meters
from ..budgets.nested_trees import Cover
from ..definitions.routing import Routing


@dataclass(frozen=True, slots=True)
class Lineage:
    """What a fork takes over from the run that it was made from."""

    run_id: str
    version: int
    """The fork's events up to this version are copies: what they tell of was done by that run."""
    seed: str
    """The id of the first run in a line of forks, from which code draws its random numbers."""
    cost_units: int = 0
    started_workflows: int = 0
    descendants_cost_units: int = 0
    """What the inherited children, and all beneath them, had spent when the fork was made."""
    descendants_started_workflows: int = 0

    def tree_usage(self, cost_units: int, started_workflows: int) -> tuple[int, int]:
        """What the fork puts on the meters of a tree that it heads, which are new with it."""
        return (
            cost_units + self.descendants_cost_units,
            started_workflows + self.descendants_started_workflows,
        )


NO_LINEAGE = Lineage("", 0, "")


@dataclass(frozen=True, slots=True)
class Origin:
    """What a run is given at its dispatch, and keeps."""

    routing: Routing = field(default_factory=Routing)
    idempotency_key: str | None = None
    tags: dict[str, str] = field(default_factory=dict)
    parent_id: str | None = None
    trees: tuple[str, ...] = ()
    """The runs, among this one and its ancestors, that limit their whole tree and are metered."""
    default_limits: dict[str, int] = field(default_factory=dict)
    lineage: Lineage = NO_LINEAGE
    trace_context: dict[str, str] | None = None
    tree_cover: Cover = None

    @property
    def shared_budgets(self) -> tuple[str, ...]:
        return self.routing.shared_budgets

    def cost_meters(self) -> list[str]:
        trees = [meters.meter(meters.TREE_COST, head) for head in self.trees]
        return trees + [meters.meter(meters.SHARED, name) for name in self.shared_budgets]
