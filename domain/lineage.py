"""What a fork takes over from the run that it was made from."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Lineage:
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

    def own_usage(self, cost_units: int, started_workflows: int) -> tuple[int, int]:
        """What it puts on any other meter, where the original has paid for the copied events."""
        return (
            max(cost_units - self.cost_units, 0),
            max(started_workflows - self.started_workflows, 0),
        )


NO_LINEAGE = Lineage("", 0, "")
