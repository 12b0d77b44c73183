"""What belongs to a run and not to its definition's hash."""

from ..model import Frozen

DEFAULT_QUEUE = "default"


class Routing(Frozen):
    queue: str = DEFAULT_QUEUE
    priority: int = 0
    charge_to: str | None = None
