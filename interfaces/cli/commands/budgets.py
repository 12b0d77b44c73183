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
from ....domain.events.settings import SharedBudgetSet
from ....domain.values import ids
from ...text import moment
from .. import terminal
from ..databases import Db, RunEnding, connect, full_id
from ..options import AsJson, Reason
from ..terminal import Row, Styled
from ..views.status_view import coloured, gauge

Name = Annotated[str, typer.Argument(metavar="NAME", help="The shared budget's name.")]
Limit = Annotated[int | None, typer.Option(min=1, metavar="N")]


def raise_budget(
    context: typer.Context,
    run: RunEnding,
    max_transitions: Limit = None,
    max_for_each_items: Limit = None,
    max_state_bytes: Limit = None,
    max_cost_units: Limit = None,
    max_started_workflows: Limit = None,
    max_tree_cost_units: Limit = None,
    max_tree_workflows: Limit = None,
    reason: Reason = "",
    db: Db = None,
) -> None:
    """Raise a run's limits. If one stopped it, it goes on."""
    limits = {name: context.params[name] for name in LIMITS if context.params[name] is not None}
    if not limits:
        context.fail("Name a limit to raise, such as --max-cost-units.")
    with connect(db) as app:
        app.raise_budget(run_id := full_id(app, run), reason, **limits)
        status = app.workflow_status(run_id)
    raised = ", ".join(f"{name} to {value}" for name, value in limits.items())
    terminal.say(f"Raised {raised}. Run {run_id} is now ", coloured(status.status), ".")
    if status.failure:
        terminal.say(str(status.failure))


def set_budget(
    name: Name,
    max_cost_units: Annotated[int, typer.Option(min=1, metavar="N", help="The limit.")],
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
        if standing := runtime_of(app).store.latest(stream_id, SharedBudgetSet):
            per, timezone = per or standing.per, standing.timezone if timezone is None else timezone
        zone = "UTC" if timezone is None else timezone
        app.set_shared_budget(name, max_cost_units, None if per == "none" else per, zone)
    show(name, as_json, db)


def show(name: Name, as_json: AsJson = False, db: Db = None) -> None:
    """Show what a budget has left."""
    with connect(db) as app:
        budget = app.shared_budget(name)
    if as_json:
        terminal.as_json(exports.record(budget))
    else:
        _show_budgets([budget])


def list_budgets(as_json: AsJson = False, db: Db = None) -> None:
    """List the shared budgets."""
    with connect(db) as app:
        budgets = app.list_shared_budgets()
    if as_json:
        terminal.as_json_array(map(exports.record, budgets))
    elif budgets:
        _show_budgets(budgets)
    else:
        terminal.note("There are no shared budgets. Make one with: reins budget set")


def _show_budgets(budgets: Sequence[SharedBudget]) -> None:
    terminal.table(map(_row, budgets), ["BUDGET", "COST UNITS", "", "IN FLIGHT", "PERIOD"])


def _row(budget: SharedBudget) -> Row:
    period = f"{budget.per} ({budget.timezone})" if budget.per else "none"
    if budget.period_ends_at:
        period += f", until {moment(budget.period_ends_at)}"
    used = gauge(budget.cost_units, budget.max_cost_units)
    return [Styled(budget.name, "bold"), *used, str(budget.in_flight), period]
