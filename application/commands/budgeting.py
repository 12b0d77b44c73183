"""Setting shared budgets, their templates, and the unit in which costs are shown."""

from datetime import tzinfo
from typing import cast, get_args

from ...domain import arguments
from ...domain.budgets import meters, templates
from ...domain.budgets.units import CostUnit
from ...domain.commands import settings
from ...domain.commands.settings import COST_UNIT_STREAM, TEMPLATES_STREAM, Terms
from ...domain.errors import ArgumentError
from ...domain.events.settings import Period
from ...domain.values import ids
from ...infrastructure.logger import warn_of_mistake
from ...infrastructure.projections import meter_table
from ..runtime import Runtime


def terms(
    max_cost_units: int, per: Period | None, timezone: str | tzinfo, warn_at: float | None
) -> Terms:
    return Terms(
        arguments.count(max_cost_units, "max_cost_units"),
        None if per is None else cast(Period, arguments.choice(per, "per", get_args(Period))),
        arguments.time_zone(timezone).key,
        arguments.optional(_share, warn_at, "warn_at"),
    )


def set_shared_budget(runtime: Runtime, name: str, given: Terms) -> None:
    name = arguments.name(name, "The shared budget's name")
    standing = meter_table.read(runtime.database, meters.meter(meters.SHARED, name))
    runtime.store.change_setting(
        ids.stream_id(meters.SHARED, name),
        lambda setting: settings.set_shared_budget(setting, name, given),
    )
    _warn_of_lost_period(f"The shared budget {name!r}", standing.per, given)


def set_budget_template(runtime: Runtime, pattern: str, given: Terms) -> None:
    prefix, store = templates.prefix_of(pattern), runtime.store
    for write in store.writer.tries():
        setting = store.setting(TEMPLATES_STREAM)
        standing = meter_table.read(runtime.database, templates.meter(prefix)).terms
        settings.set_budget_template(setting, prefix, standing, given)
        store.save_setting(setting, write)
    _warn_of_lost_period(f"The template {pattern!r}", standing.per if standing else None, given)


def set_cost_unit(runtime: Runtime, unit: str | None) -> None:
    checked = CostUnit.named(unit)
    runtime.store.change_setting(
        COST_UNIT_STREAM, lambda setting: settings.set_cost_unit(setting, checked)
    )


def _warn_of_lost_period(subject: str, earlier: str | None, given: Terms) -> None:
    if earlier and not given.per:
        message = (
            "%s was per %s, and has been set without per=. Its limit is now for good, and never "
            "starts afresh. To keep the period, set it again with per=%r."
        )
        warn_of_mistake(message, subject, earlier, earlier)


def _share(value: object, what: str) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 < value <= 1:
        raise ArgumentError(
            f"{what} must be a share of the limit, above 0 and at most 1, such as 0.8, "
            f"not {arguments.shown(value)}."
        )
    return float(value)
