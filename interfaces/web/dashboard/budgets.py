"""The shared budgets, and the runs that they hold back or have stopped."""

from collections.abc import Sequence
from datetime import datetime
from functools import partial
from typing import Annotated, Literal, NamedTuple

from fastapi import APIRouter, Query, Request, Response
from pydantic import Field

from ....application.queries import shared_budgets
from ....application.queries.shared_budgets import SharedBudget
from ....application.runtime import Runtime
from ....domain import arguments
from ....domain.budgets import periods
from ....infrastructure.statistics import figures
from ....infrastructure.statistics.figures import HeldUp
from ..cached_figures import CachedFigure
from ..site_state import Site
from . import run_tree
from .counts import Counts, PageCounts
from .queries import Form, Paged
from .rendering import render

_PAGE_SIZE = 25
_NONE = HeldUp([], [], set())

router = APIRouter()


class Blockage(NamedTuple):
    by_budget: dict[str, HeldUp]
    """The budget that is in the way of the most runs comes first."""
    held_back: dict[str, str]
    """For each run that waits for room, the name of a budget that has none."""
    stopped: dict[str, str]
    tenants: set[str]
    """Whose those runs are. As in reports, a budget stands for runs with no tenant."""


class Row(NamedTuple):
    budget: SharedBudget
    blocked: HeldUp
    since: datetime | None
    """When its period began."""


class _Budgets(Form):
    q: str = ""
    name: str | None = None
    blocking: bool = False
    page: int = Field(1, ge=1)


class _Runs(Form):
    name: str | None = None
    page: int = Field(1, ge=1)


def blockage(runtime: Runtime, counts: PageCounts) -> CachedFigure[Blockage]:
    return counts.begin("blockage", partial(_blockage, runtime))


def rows(runtime: Runtime, names: Sequence[str], known: Blockage | None) -> list[Row]:
    now, by_budget = runtime.clock.now(), known.by_budget if known else {}
    return [
        Row(
            budget,
            by_budget.get(budget.name, _NONE),
            periods.period_start(budget.per, budget.timezone, now) if budget.per else None,
        )
        for budget in shared_budgets.named(runtime, names)
    ]


@router.get("/budgets")
def budgets(
    site: Site, counts: Counts, request: Request, form: Annotated[_Budgets, Query()]
) -> Response:
    runtime = site.runtime
    counting = blockage(runtime, counts)
    fullest = [] if form.name or form.blocking else figures.fullest_budgets(runtime.database)
    known = counts.take(counting)
    names = [*dict.fromkeys([*(known.by_budget if known else ()), *fullest])]
    if form.name:
        name = arguments.name(form.name, "The shared budget's name")
        names = [budget.name for budget in shared_budgets.named(runtime, [name])]
    wanted = form.q.casefold()
    paged = Paged([name for name in names if wanted in name.casefold()], form.page, _PAGE_SIZE)
    return render(
        request,
        "budgets.html",
        wanted=form,
        paged=paged,
        rows=rows(runtime, paged.rows, known),
        templates=shared_budgets.list_templates(runtime),
        counts=counts,
    )


@router.get("/budgets/{state}")
def blocked_runs(
    site: Site,
    counts: Counts,
    request: Request,
    state: Literal["held_back", "stopped"],
    form: Annotated[_Runs, Query()],
) -> Response:
    known, run_ids = counts.take(blockage(site.runtime, counts)), []
    if known:
        run_ids = sorted(
            getattr(known.by_budget.get(form.name, _NONE) if form.name else known, state)
        )
    paged = Paged(run_ids, form.page)
    return render(
        request,
        "blocked_runs.html",
        state=state,
        name=form.name,
        paged=paged,
        runs=run_tree.summaries(site.runtime, paged.rows),
        blockage=known,
        counts=counts,
    )


def _blockage(runtime: Runtime) -> Blockage:
    found = figures.blocked(runtime.database)
    return Blockage(
        dict(sorted(found.items(), key=lambda each: (-sum(map(len, each[1][:2])), each[0]))),
        {run_id: name for name, runs in found.items() for run_id in runs.held_back},
        {run_id: name for name, runs in found.items() for run_id in runs.stopped},
        {tenant for name, runs in found.items() for tenant in runs.tenants or [name]},
    )
