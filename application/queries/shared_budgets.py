"""Asking about shared budgets."""

from dataclasses import dataclass
from datetime import datetime

from ...domain import arguments
from ...domain.budgets import meters
from ...infrastructure.projections import meter_table
from ..runtime import Runtime


@dataclass(frozen=True, slots=True)
class SharedBudget:
    name: str
    max_cost_units: int
    cost_units: int
    """What has been spent: in this period, if the budget has one."""
    in_flight: int
    """What running attempts and open holds have set aside, besides."""
    per: str | None
    timezone: str
    period_ends_at: datetime | None


def shared_budget(runtime: Runtime, name: str) -> SharedBudget:
    name = arguments.name(name, "The shared budget's name")
    runtime.catalog.require_shared_budgets([name])
    reading, per, zone = meter_table.read(runtime.database, meters.meter(meters.SHARED, name))
    spent, reserved, held = reading.amounts
    return SharedBudget(
        name, reading.ceiling or 0, spent, reserved + held, per, zone or "UTC", reading.frees_at
    )


def list_shared_budgets(runtime: Runtime) -> list[SharedBudget]:
    names = meter_table.owners(runtime.database, meters.SHARED)
    return [shared_budget(runtime, name) for name in names]
