"""What happens to shared budgets, besides being set."""

from datetime import datetime

from ..model import Event
from ..run.aggregate import Run, RunEvent
from .settings import Period


class BudgetWarned(RunEvent):
    """The run's latest charge took a shared budget to its `warn_at`."""

    owner: str
    allowed: int
    used: int

    def apply(self, run: Run) -> None:
        pass


class WarningIssued(Event):
    """Alone in a stream that is named after its fields, so no other run can give that warning."""

    name: str
    allowed: int
    period_ends_at: datetime | None = None


class BudgetToppedUp(Event):
    """Alone in its stream, which is named after its idempotency key if it has one."""

    name: str
    cost_units: int
    reason: str = ""
    idempotency_key: str | None = None


class BudgetTemplateSet(Event):
    """All templates share one stream, since any of them may bear on a name."""

    prefix: str
    max_cost_units: int
    per: Period | None = None
    timezone: str = "UTC"
    warn_at: float | None = None
