"""`reins budget`, for shared budgets, and `reins workflow raise-budget`, for a run's own."""

from collections.abc import Sequence
from typing import Annotated, Literal

import typer

from ....application.history import exports
from ....application.queries.shared_budgets import SharedBudget
from ....application.reins import runtime_of
from ....domain import arguments
from ....domain.budgets import meters
from ....domain.budgets.budget import LIMITS
from ....domain.budgets.units import COST_LIMITS, CostUnit
from ....domain.events.settings import SharedBudgetSet
from ....domain.values import ids
from ...text import moment
from .. import terminal
from ..databases import Db, RunEnding, connect, cost_unit, full_id, read_cost
from ..options import AsJson, Reason
from ..terminal import Row, Styled
from ..views.status_view import coloured, gauge

Name = Annotated[str, typer.Argument(metavar="NAME", help="The shared budget's name.")]
Limit = Annotated[int | None, typer.Option(min=1, metavar="N")]
_COST_FORMS = "Whole cost units, or dollars as in 2.50usd."
CostLimit = Annotated[str | None, typer.Option(metavar="COST", help=_COST_FORMS)]


def raise_budget(
    context: typer.Context,
    run: RunEnding,
    max_transitions: Limit = None,
    max_for_each_items: Limit = None,
    max_state_bytes: Limit = None,
    max_cost_units: CostLimit = None,
    max_started_workflows: Limit = None,
    max_tree_cost_units: CostLimit = None,
    max_tree_workflows: Limit = None,
    reason: Reason = "",
    db: Db = None,
) -> None:
    """Raise a run's limits. If one stopped it, it goes on."""
    limits = {name: context.params[name] for name in LIMITS if context.params[name] is not None}
    if not limits:
        context.fail("Name a limit to raise, such as --max-cost-units.")
    with connect(db) as app:
        for name in limits.keys() & COST_LIMITS:
            limits[name] = read_cost(app, limits[name], f"--{name.replace('_', '-')}")
        app.raise_budget(run_id := full_id(app, run), reason, **limits)
        status, unit = app.workflow_status(run_id), cost_unit(app)
    raised = ", ".join(f"{name} to {unit.of(name).shown(value)}" for name, value in limits.items())
    terminal.say(f"Raised {raised}. Run {run_id} is now ", coloured(status.status), ".")
    if status.failure:
        terminal.say(str(status.failure))


def set_budget(
    name: Name,
    max_cost_units: Annotated[str, typer.Option(metavar="COST", help=_COST_FORMS)],
    per: Annotated[
        Literal["hour", "day", "month", "none"] | None,
        typer.Option(help="When it starts afresh. Default: as it is, or else none."),
    ] = None,
    timezone: Annotated[
        str | None,
        typer.Option(metavar="ZONE", help="Whose days count. Default: as it is, or else UTC."),
    ] = None,
    as_json: AsJson = False,
    db: Db = None,
) -> None:
    """Make or change a budget. What was spent stays counted."""
    stream_id = ids.stream_id(meters.SHARED, arguments.name(name, "The shared budget's name"))
    with connect(db, may_create=True) as app:
        limit = read_cost(app, max_cost_units, "--max-cost-units")
        if standing := runtime_of(app).store.latest(stream_id, SharedBudgetSet):
            per, timezone = per or standing.per, standing.timezone if timezone is None else timezone
        zone = "UTC" if timezone is None else timezone
        app.set_shared_budget(name, limit, None if per == "none" else per, zone)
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
    """List the shared budgets."""
    with connect(db) as app:
        budgets, unit = app.list_shared_budgets(), cost_unit(app)
    if as_json:
        terminal.as_json_array(map(exports.record, budgets))
    elif budgets:
        _show_budgets(budgets, unit)
    else:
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
    headings = ["BUDGET", "COST" if unit.name else "COST UNITS", "", "IN FLIGHT", "PERIOD"]
    terminal.table((_row(budget, unit) for budget in budgets), headings)


def _row(budget: SharedBudget, unit: CostUnit) -> Row:
    period = f"{budget.per} ({budget.timezone})" if budget.per else "none"
    if budget.period_ends_at:
        period += f", until {moment(budget.period_ends_at)}"
    used = gauge(budget.cost_units, budget.max_cost_units, unit)
    return [Styled(budget.name, "bold"), *used, unit.shown(budget.in_flight), period]
