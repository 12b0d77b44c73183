"""`reins budget`, for shared budgets, and `reins workflow raise-budget`, for a run's own."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

import typer

from ....application.history import exports
from ....application.queries import shared_budgets
from ....application.queries.shared_budgets import SharedBudget
from ....application.reins import Reins, runtime_of
from ....domain import arguments
from ....domain.budgets import meters, templates
from ....domain.budgets.units import COST_LIMITS, CostUnit
from ....domain.commands.settings import Terms
from ....infrastructure.projections import meter_table
from ...text import moment
from .. import terminal
from ..databases import Db, RunEnding, connect, cost_unit, full_id, read_cost
from ..options import AsJson, Key, Reason
from ..terminal import Row, Styled
from ..views.status_view import coloured, gauge

Name = Annotated[str, typer.Argument(metavar="NAME", help="The shared budget's name.")]
Limit = Annotated[int | None, typer.Option(min=1, metavar="N")]
_COST_FORMS = "Whole cost units, or dollars as in 2.50usd."
CostLimit = Annotated[str | None, typer.Option(metavar="COST", help=_COST_FORMS)]
Cost = Annotated[str, typer.Option(metavar="COST", help=_COST_FORMS)]


@dataclass(frozen=True)
class Limits:
    max_transitions: Limit = None
    max_for_each_items: Limit = None
    max_state_bytes: Limit = None
    max_cost_units: CostLimit = None
    max_started_workflows: Limit = None
    max_tree_cost_units: CostLimit = None
    max_tree_workflows: Limit = None

    def read(self, app: Reins) -> dict[str, int]:
        limits = {name: value for name, value in vars(self).items() if value is not None}
        for name in limits.keys() & COST_LIMITS:
            limits[name] = read_cost(app, limits[name], f"--{name.replace('_', '-')}")
        return limits


@dataclass(frozen=True)
class Allowance:
    max_cost_units: Cost
    per: Annotated[
        Literal["hour", "day", "month", "none"] | None,
        typer.Option(help="When it starts afresh. Default: as it is, or else none."),
    ] = None
    timezone: Annotated[
        str | None,
        typer.Option(metavar="ZONE", help="Whose days count. Default: as it is, or else UTC."),
    ] = None
    warn_at: Annotated[
        float | None,
        typer.Option(
            metavar="SHARE", help="When to warn, as in 0.8, or 0 for never. Default: as it is."
        ),
    ] = None

    def terms(self, app: Reins, meter: str) -> Terms:
        """What is not given stays as it is."""
        cost = read_cost(app, self.max_cost_units, "--max-cost-units")
        standing = meter_table.read(runtime_of(app).database, meter).terms or Terms(cost)
        return Terms(
            cost,
            None if self.per == "none" else self.per or standing.per,
            standing.timezone if self.timezone is None else self.timezone,
            standing.warn_at if self.warn_at is None else self.warn_at or None,
        )


def raise_budget(
    context: typer.Context, run: RunEnding, given: Limits, reason: Reason = "", db: Db = None
) -> None:
    """Raise a run's limits. If one stopped it, it goes on."""
    if given == Limits():
        context.fail("Name a limit to raise, such as --max-cost-units.")
    with connect(db) as app:
        limits = given.read(app)
        app.raise_budget(run_id := full_id(app, run), reason, **limits)
        status, unit = app.workflow_status(run_id), cost_unit(app)
    raised = ", ".join(f"{name} to {unit.of(name).shown(value)}" for name, value in limits.items())
    terminal.say(f"Raised {raised}. Run {run_id} is now ", coloured(status.status), ".")
    if status.failure:
        terminal.say(str(unit.told(status.failure)))


def set_budget(name: Name, allowance: Allowance, as_json: AsJson = False, db: Db = None) -> None:
    """Make or change a budget. What was spent stays counted."""
    meter = meters.meter(meters.SHARED, arguments.name(name, "The shared budget's name"))
    with connect(db, may_create=True) as app:
        app.set_shared_budget(name, *allowance.terms(app, meter))
    show(name, as_json, db)


def set_template(
    pattern: Annotated[
        str, typer.Argument(metavar="PATTERN", help="A prefix and a star, as in 'user:*'.")
    ],
    allowance: Allowance,
    db: Db = None,
) -> None:
    """Make each name with a prefix a budget of its own."""
    meter = templates.meter(templates.prefix_of(pattern))
    with connect(db, may_create=True) as app:
        app.set_budget_template(pattern, *allowance.terms(app, meter))
        found = shared_budgets.list_templates(runtime_of(app))
        _show_templates([each for each in found if each.name == pattern], cost_unit(app))


def top_up(
    name: Name,
    cost_units: Cost,
    reason: Reason = "",
    idempotency_key: Key = None,
    as_json: AsJson = False,
    db: Db = None,
) -> None:
    """Raise a budget for this period, or for good if it has none. Its runs go on."""
    with connect(db) as app:
        app.top_up(name, read_cost(app, cost_units, "--cost-units"), reason, idempotency_key)
    show(name, as_json, db)


def show(name: Name, as_json: AsJson = False, db: Db = None) -> None:
    """Show what a budget has left."""
    with connect(db) as app:
        budget, unit = app.shared_budget(name), cost_unit(app)
    if as_json:
        terminal.as_json(exports.record(budget))
    else:
        _show_budgets([budget], unit)


def list_budgets(as_json: AsJson = False, db: Db = None) -> None:
    """List the shared budgets, and the templates."""
    with connect(db) as app:
        budgets, unit = app.list_shared_budgets(), cost_unit(app)
        patterns = shared_budgets.list_templates(runtime_of(app))
    if as_json:
        terminal.as_json_array(map(exports.record, budgets))
        return
    if budgets:
        _show_budgets(budgets, unit)
    if patterns:
        _show_templates(patterns, unit)
    if not (budgets or patterns):
        terminal.note("There are no shared budgets. Make one with: reins budget set")


def set_unit(
    unit: Annotated[
        str, typer.Argument(metavar="UNIT", help="usd, a word such as tokens, or none.")
    ],
    db: Db = None,
) -> None:
    """Choose how costs are shown to people."""
    with connect(db, may_create=True) as app:
        app.set_cost_unit(None if unit == "none" else unit)
        terminal.say(f"250000 cost units are now shown as {cost_unit(app).shown(250_000)}.")


def _show_budgets(budgets: Sequence[SharedBudget], unit: CostUnit) -> None:
    headings = ["BUDGET", "COST" if unit.name else "COST UNITS", "", "IN FLIGHT", "PERIOD", ""]
    terminal.table((_row(budget, unit) for budget in budgets), headings)


def _show_templates(patterns: Sequence[SharedBudget], unit: CostUnit) -> None:
    rows: Iterable[Row] = (
        [
            Styled(each.name, "bold"),
            unit.shown(each.max_cost_units),
            _period(each),
            _notes(each, unit),
        ]
        for each in patterns
    )
    terminal.table(rows, ["TEMPLATE", "LIMIT", "PERIOD", ""])


def _row(budget: SharedBudget, unit: CostUnit) -> Row:
    period = _period(budget)
    if budget.period_ends_at:
        period += f", until {moment(budget.period_ends_at)}"
    used = gauge(budget.cost_units, budget.max_cost_units, unit)
    in_flight = unit.shown(budget.in_flight)
    return [Styled(budget.name, "bold"), *used, in_flight, period, _notes(budget, unit)]


def _period(budget: SharedBudget) -> str:
    return f"{budget.per} ({budget.timezone})" if budget.per else "none"


def _notes(budget: SharedBudget, unit: CostUnit) -> str:
    notes = [f"follows {budget.template}"] if budget.template else []
    notes += [f"topped up by {unit.shown(budget.topped_up)}"] if budget.topped_up else []
    notes += [f"warns at {100 * budget.warn_at:g}%"] if budget.warn_at else []
    return ", ".join(notes)
