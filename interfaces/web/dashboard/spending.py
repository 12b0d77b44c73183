"""Usage and charges, as tables and as CSV."""

from collections.abc import Iterator
from datetime import UTC, date, datetime, timedelta
from functools import partial
from itertools import islice
from typing import Annotated, Any, Literal, NamedTuple
from uuid import UUID

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import StreamingResponse
from pydantic import Field

from ....application.queries import ledger
from ....application.runtime import Runtime
from ....domain import arguments
from ....domain.budgets import periods
from ....domain.budgets.ledger import Kind, Usage, run_and_number
from ....domain.values import ids
from ... import ledger_csv
from ..listing import link_with
from ..site_state import Site
from .counts import Counts
from .queries import Form, Paged
from .rendering import render

_PAGE_SIZE = 50
_LINES_AT_ONCE = 1000
_FACETS = ("workflow", "tenant", "shared_budget")
_TIMES = ("day", "month")

router = APIRouter()


class _LedgerForm(Form):
    period: Literal["today", "month", "last_month", "all"] = "month"
    since: datetime | None = None
    """Either of these takes the place of the period. With no offset it is in `timezone`."""
    until: datetime | None = None
    timezone: str = "UTC"
    workflow: str | None = None
    tenant: str | None = None
    shared_budget: str | None = None
    run_id: UUID | None = None
    kind: Kind | None = None
    estimated: bool | None = None
    by: list[str] = Field(default_factory=list)
    page: int = Field(1, ge=1)
    after: str | None = Field(None, pattern=r"^[0-9]{1,18}_.+$")

    @property
    def keys(self) -> list[str]:
        return self.by or ["workflow"]

    def local(self, at: datetime) -> str:
        """As a form's field takes it."""
        at = at.astimezone(arguments.time_zone(self.timezone)) if at.tzinfo else at
        return at.isoformat()[:19]

    def filters(self, now: datetime) -> dict[str, Any]:
        zone = arguments.time_zone(self.timezone)
        since, until = (
            at and (at if at.tzinfo else at.replace(tzinfo=zone)) for at in (self.since, self.until)
        )
        if not (since or until or self.period == "all"):
            since = periods.period_start(
                "day" if self.period == "today" else "month", zone.key, now
            )
            if self.period == "last_month":
                before = since - timedelta(seconds=1)
                since, until = periods.period_start("month", zone.key, before), since
        named = self.model_dump(include=set(ledger.ChargeFilters.__annotations__))
        return named | {"since": since, "until": until}


LedgerForm = Annotated[_LedgerForm, Query()]


class Sums(NamedTuple):
    total: Usage
    rows: list[Usage]
    quantities: list[str]


def total(runtime: Runtime, filters: dict[str, Any]) -> Usage:
    return next(iter(ledger.usage(runtime, [], "UTC", filters)), Usage((), 0, {}))


@router.get("/usage")
def usage(site: Site, counts: Counts, request: Request, form: LedgerForm) -> Response:
    filters = form.filters(site.runtime.clock.now())
    question = form.keys, form.timezone, filters
    sums = counts.of(("usage", repr(question)), partial(_sums, site.runtime, *question))
    paged = Paged(sums.rows if sums else [], form.page, _PAGE_SIZE)
    return render(
        request,
        "usage.html",
        wanted=form,
        filters=filters,
        sums=sums,
        paged=paged,
        rows=[(row, _narrowed(form, filters, row)) for row in paged.rows],
        counts=counts,
    )


@router.get("/charges")
def charges(site: Site, counts: Counts, request: Request, form: LedgerForm) -> Response:
    runtime, filters = site.runtime, form.filters(site.runtime.clock.now())
    summed = counts.begin(("total", repr(filters)), partial(total, runtime, filters))
    at, _, charge_id = (form.after or "").partition("_")
    after = (int(at), *run_and_number(charge_id)) if form.after else None
    found = ledger.charges(runtime, filters, after)
    rows, later = list(islice(found, _PAGE_SIZE)), None
    if next(found, None):
        later = link_with(request, after=f"{ids.to_microseconds(rows[-1].at)}_{rows[-1].id}")
    return render(
        request,
        "charges.html",
        wanted=form,
        filters=filters,
        charges=rows,
        later=later,
        total=counts.take(summed),
        counts=counts,
    )


@router.get("/usage.csv")
def usage_csv(site: Site, form: LedgerForm) -> Response:
    runtime = site.runtime
    rows = ledger.usage(runtime, form.keys, form.timezone, form.filters(runtime.clock.now()))
    return _download("usage", ledger_csv.usage(form.keys, rows, runtime.cost_unit()))


@router.get("/charges.csv")
def charges_csv(site: Site, form: LedgerForm) -> Response:
    found = ledger.charges(site.runtime, form.filters(site.runtime.clock.now()))
    return _download("charges", ledger_csv.charges(found, site.runtime.cost_unit()))


def _download(name: str, lines: Iterator[str]) -> Response:
    parts = iter(lambda: "".join(f"{line}\n" for line in islice(lines, _LINES_AT_ONCE)), "")
    headers = {"content-disposition": f'attachment; filename="{name}.csv"'}
    return StreamingResponse(parts, media_type="text/csv", headers=headers)


def _sums(runtime: Runtime, keys: list[str], timezone: str, filters: dict[str, Any]) -> Sums:
    rows = ledger.usage(runtime, keys, timezone, filters)
    if keys[0] not in _TIMES:
        rows.sort(key=lambda row: -row.cost_units)
    quantities = sorted({name for row in rows for name in row.quantities})
    return Sums(total(runtime, filters), rows, quantities)


def _narrowed(form: _LedgerForm, filters: dict[str, Any], row: Usage) -> dict[str, Any] | None:
    """The filters that choose exactly this row's charges, if there are such."""
    narrowed, zone = dict(filters), arguments.time_zone(form.timezone)
    for key, value in zip(form.keys, row.keys, strict=True):
        if value is not None and key in _FACETS and filters[key] in (None, value):
            narrowed[key] = value
        elif value is not None and key in _TIMES:
            day = date.fromisoformat(value if key == "day" else f"{value}-01")
            start = datetime(day.year, day.month, day.day, tzinfo=zone).astimezone(UTC)
            end = periods.period_end(key, zone.key, start)
            narrowed["since"] = max(start, narrowed["since"] or start)
            narrowed["until"] = min(end, narrowed["until"] or end)
        else:
            return None
    return narrowed
