"""What belongs to a run and not to its definition's hash."""

from ..budgets import stacks
from ..model import Frozen

DEFAULT_QUEUE = "default"


class Routing(Frozen):
    queue: str = DEFAULT_QUEUE
    priority: int = 0
    charge_to: stacks.ChargeTo | None = None
    tenant: str | None = None

    @property
    def shared_budgets(self) -> tuple[str, ...]:
        return stacks.names(self.charge_to)
