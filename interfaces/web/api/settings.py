"""What holds across runs."""

from fastapi import HTTPException

from ....application.queries.shared_budgets import SharedBudget, list_templates
from ....application.reins import runtime_of
from ....domain.errors import ArgumentError
from ....infrastructure.maintenance import retention
from ..site_state import App
from .answers import Items
from .bodies import Allowance, Capacity, Current, Reason, Retention, Schedule, TopUp, Unit
from .idempotency_keys import Key, for_top_up
from .reading import new_router

router = new_router("Settings")

_NO_REASON = Reason()


@router.get("/shared-budgets")
def list_shared_budgets(app: App) -> Items[SharedBudget]:
    """Every shared budget, by name."""
    return Items(items=app.list_shared_budgets())


@router.get("/shared-budgets/{name:reins_name}")
def get_shared_budget(app: App, name: str) -> SharedBudget:
    """What a shared budget allows, and what has been spent of it."""
    try:
        return app.shared_budget(name)
    except ArgumentError as error:
        raise HTTPException(404, str(error)) from None


@router.put("/shared-budgets/{name:reins_name}")
def set_shared_budget(app: App, name: str, body: Allowance) -> SharedBudget:
    """Make or change a shared budget. What was spent stays counted."""
    app.set_shared_budget(name, body.max_cost_units, body.per, body.timezone, body.warn_at)
    return app.shared_budget(name)


@router.post("/shared-budgets/{name:reins_name}/top-up")
def top_up(app: App, name: str, body: TopUp, key: Key = None) -> SharedBudget:
    """Raise a shared budget for this period, or for good if it has none. Its runs go on."""
    get_shared_budget(app, name)
    app.top_up(name, body.cost_units, body.reason, for_top_up(key))
    return app.shared_budget(name)


@router.get("/budget-templates")
def list_budget_templates(app: App) -> Items[SharedBudget]:
    """Every template, as a budget that is named by its pattern and that nothing has drawn on."""
    return Items(items=list_templates(runtime_of(app)))


@router.put("/budget-templates/{pattern:reins_name}", status_code=204)
def set_budget_template(app: App, pattern: str, body: Allowance) -> None:
    """Make each name that fits a pattern such as `user:*` a shared budget of its own."""
    app.set_budget_template(pattern, body.max_cost_units, body.per, body.timezone, body.warn_at)


@router.get("/cost-unit")
def get_cost_unit(app: App) -> Unit:
    """How costs are shown to people. The API itself always gives whole cost units."""
    return Unit(unit=runtime_of(app).cost_unit().name)


@router.put("/cost-unit", status_code=204)
def set_cost_unit(app: App, body: Unit) -> None:
    """Choose how costs are shown to people."""
    app.set_cost_unit(body.unit)


@router.get("/retention")
def get_retention(app: App) -> Retention:
    """For how long ended runs are kept."""
    return Retention(seconds=retention.seconds_kept(runtime_of(app).store))


@router.put("/retention", status_code=204)
def set_retention(app: App, body: Retention) -> None:
    """Have workers purge the trees of runs that ended longer ago than this."""
    app.set_retention(body.seconds)


@router.put("/workflows/{name:reins_name}/current", status_code=204)
def set_current(app: App, name: str, body: Current) -> None:
    """Choose the definition that dispatches by name get."""
    app.set_current(name, body.definition_hash, body.reason)


@router.post("/queues/{name:reins_name}/pause", status_code=204)
def pause_queue(app: App, name: str, body: Reason = _NO_REASON) -> None:
    """Start no handler on this queue. Those that are running finish."""
    app.pause_queue(name, body.reason)


@router.post("/queues/{name:reins_name}/resume", status_code=204)
def resume_queue(app: App, name: str, body: Reason = _NO_REASON) -> None:
    """Let a paused queue go on."""
    app.resume_queue(name, body.reason)


@router.put("/groups/{name:reins_name}/capacity", status_code=204)
def set_group_capacity(app: App, name: str, body: Capacity) -> None:
    """Limit the summed cost of a concurrency group's running attempts."""
    app.set_group_capacity(name, body.cost_units)


@router.put("/schedules/{name:reins_name}", status_code=204)
def schedule(app: App, name: str, body: Schedule) -> None:
    """Start one run at each tick of a cron expression."""
    app.schedule(
        name,
        body.workflow,
        body.cron,
        body.timezone,
        body.state,
        overlap=body.overlap,
        **body.options(),
    )


@router.delete("/schedules/{name:reins_name}", status_code=204)
def unschedule(app: App, name: str) -> None:
    """Start no more runs on this schedule."""
    app.unschedule(name)
