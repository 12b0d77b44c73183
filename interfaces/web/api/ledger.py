"""Charges, their sums and their corrections."""

from datetime import datetime
from itertools import islice
from typing import Annotated
from uuid import UUID

from fastapi import Query, Request
from pydantic import BaseModel, ConfigDict, Field

from ....application.queries import ledger
from ....application.queries.forecasts import Forecast
from ....application.reins import runtime_of
from ....domain.budgets.budget import LIMITS
from ....domain.budgets.ledger import Charge, Kind, Usage, run_and_number
from ....domain.values import ids
from ..listing import MAX_PAGE_SIZE, link_with
from ..site_state import App
from .answers import Items, Page
from .bodies import CountOrZero, LimitFields, Reason
from .reading import new_router

router = new_router("Ledger")


class Question(BaseModel):
    # A misspelt filter must not quietly choose every charge.
    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)

    since: datetime | None = None
    """From then on. It must have an offset."""


class Filters(Question):
    until: datetime | None = None
    run_id: UUID | None = None
    shared_budget: str | None = None
    workflow: str | None = None
    tenant: str | None = None
    kind: Kind | None = None
    estimated: bool | None = None

    def filters(self) -> dict[str, object]:
        return {name: getattr(self, name) for name in Filters.model_fields}


class ChargePage(Filters):
    after: str | None = Field(None, pattern=r"^[0-9]{1,18}_.+$")
    """The link to the next page sets it."""
    limit: int = Field(100, ge=1, le=MAX_PAGE_SIZE)


class Sums(Filters):
    by: list[str] = []
    """It may be repeated."""
    timezone: str = "UTC"


class Trial(LimitFields, Question):
    pass


class Correction(Reason):
    cost_units: CountOrZero
    """The hold's true figure."""


@router.get("/charges")
def list_charges(app: App, page: Annotated[ChargePage, Query()], request: Request) -> Page[Charge]:
    """The charges that match every filter, oldest first."""
    at, _, charge_id = (page.after or "").partition("_")
    after = (int(at), *run_and_number(charge_id)) if page.after else None
    found = ledger.charges(runtime_of(app), page.filters(), after)
    items, following = list(islice(found, page.limit)), None
    if next(found, None):
        following = link_with(request, after=f"{ids.to_microseconds(items[-1].at)}_{items[-1].id}")
    return Page(items=items, next=following)


@router.post("/charges/{charge_id}/correct", status_code=204)
def correct_charge(app: App, charge_id: str, body: Correction) -> None:
    """Set a hold's true figure. Repeating this changes nothing."""
    app.correct_charge(charge_id, body.cost_units, body.reason)


@router.get("/usage")
def get_usage(app: App, sums: Annotated[Sums, Query()]) -> Items[Usage]:
    """Sums over the ledger, purged runs included."""
    return Items(items=ledger.usage(runtime_of(app), sums.by, sums.timezone, sums.filters()))


@router.get("/workflows/{name:reins_name}/forecast")
def forecast(app: App, name: str, trial: Annotated[Trial, Query()]) -> Forecast:
    """What these limits would have done to the workflow's ended runs."""
    return app.forecast(name, trial.since, **trial.model_dump(include={*LIMITS}, exclude_none=True))
