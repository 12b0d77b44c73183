"""Asking about shared budgets."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime

from ...domain import arguments
from ...domain.budgets import meters, templates
from ...infrastructure.projections import meter_table
from ...infrastructure.projections.meter_table import Meter
from ..runtime import Runtime

_METERS_AT_ONCE = 2000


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
    warn_at: float | None = None
    topped_up: int = 0
    """How much of `max_cost_units` was added by top-ups."""
    template: str | None = None
    """The pattern of the template that it follows."""


def shared_budget(runtime: Runtime, name: str) -> SharedBudget:
    name = arguments.name(name, "The shared budget's name")
    runtime.catalog.require_shared_budgets([name])
    return _budget(name, meter_table.read(runtime.database, meters.meter(meters.SHARED, name)))


def list_shared_budgets(runtime: Runtime) -> list[SharedBudget]:
    found = _all(runtime, meters.SHARED)
    return [_budget(meters.kind_and_owner(name)[1], meter) for name, meter in found]


def named(runtime: Runtime, names: Sequence[str]) -> list[SharedBudget]:
    """Those that exist. An imported run's may be in another database."""
    wanted = {name: meters.meter(meters.SHARED, name) for name in names}
    found = meter_table.read_many(runtime.database, [*wanted.values()])
    return [_budget(name, found[meter]) for name, meter in wanted.items() if found[meter].terms]


def list_templates(runtime: Runtime) -> list[SharedBudget]:
    """Each as a budget that is named by its pattern, and that nothing has drawn on."""
    found = _all(runtime, templates.KIND)
    return [_budget(templates.pattern_of(name), meter) for name, meter in found]


def _all(runtime: Runtime, kind: str) -> Iterator[tuple[str, Meter]]:
    names = meter_table.names(runtime.database, kind)
    for at in range(0, len(names), _METERS_AT_ONCE):
        found = meter_table.read_many(runtime.database, page := names[at : at + _METERS_AT_ONCE])
        yield from ((name, found[name]) for name in page)


def _budget(name: str, meter: Meter) -> SharedBudget:
    reading = meter.reading
    spent, reserved, held = reading.amounts
    return SharedBudget(
        name,
        reading.ceiling or 0,
        spent,
        reserved + held,
        meter.per,
        meter.timezone or "UTC",
        reading.frees_at,
        reading.warn_at,
        reading.topped_up,
        reading.template and templates.pattern_of(reading.template),
    )
