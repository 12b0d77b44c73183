"""The overview. Each figure comes from the query that its link, and the command line, make."""

import threading
from collections import Counter
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from operator import attrgetter
from typing import Literal, NamedTuple

from fastapi import APIRouter, Request, Response

from ....application.queries import ledger, run_search
from ....application.runtime import Runtime
from ....domain.budgets import periods
from ....domain.events.settings import ScheduleSet
from ....domain.scheduling.due_work import Capabilities
from ....domain.status import Status
from ....infrastructure.projections import presence
from ....infrastructure.statistics import counting, figures
from ..site_state import Site
from . import budgets, failure_causes, spending
from .charts import Axis, Chart, Series
from .counts import Counts
from .rendering import render

_NEAR_SHARE = 0.8
_MOST_NEAR_LIMITS = 500
_ROWS = 6
_DEAREST = 5

WindowName = Literal["1h", "today", "24h", "7d", "30d"]

router = APIRouter()
_catching_up = threading.Lock()


class Window(NamedTuple):
    runs: Axis
    spending: Axis
    """Spending is counted by the hour, so it is never shown for less than a day."""


WINDOWS: dict[WindowName, Window] = {
    "1h": Window(Axis(60, 60), Axis(24, 3600)),
    "today": Window(Axis(48, 1800, is_aligned=True), Axis(24, 3600, is_aligned=True)),
    "24h": Window(Axis(24, 3600), Axis(24, 3600)),
    "7d": Window(Axis(28, 6 * 3600), Axis(28, 6 * 3600)),
    "30d": Window(Axis(30, 86400), Axis(30, 86400)),
}


class Outcomes(NamedTuple):
    """How the runs that were dispatched in a window stand now."""

    since: datetime
    completed: int
    failed: int


class Trends(NamedTuple):
    since: datetime
    endings: Chart
    spending_since: datetime
    spent: int
    today: datetime
    spent_today: int
    by_workflow: Chart
    by_tenant: Chart


@dataclass(frozen=True)
class Overview:
    """What is None is being counted for the first time."""

    has_runs: bool
    uncounted_events: int
    workers: list[Capabilities]
    runs_in_hand: Counter[str]
    blocking_budgets: list[budgets.Row]
    fullest_budgets: list[budgets.Row]
    budget_count: int | None
    blockage: budgets.Blockage | None
    outcomes: Outcomes | None
    trends: Trends | None
    causes: failure_causes.Causes | None
    versions: dict[figures.Version, Counter[Status]] | None
    queues: list[figures.Queue] | None
    near_limits: list[figures.NearLimit] | None
    refused_schedules: list[ScheduleSet] | None

    @property
    def unfinished(self) -> Counter[Status]:
        return sum((self.versions or {}).values(), Counter())

    @property
    def queue_names(self) -> list[str]:
        served = {name for worker in self.workers for name in worker.queues or ()}
        return sorted({"default", *served, *(queue.name for queue in self.queues or ())} - {""})


@router.get("/")
def overview(site: Site, counts: Counts, request: Request, window: WindowName = "24h") -> Response:
    runtime, database, span = site.runtime, site.runtime.database, WINDOWS[window]
    has_runs = any(run_search.list_workflows(runtime, 1, {}))
    workers = sorted(presence.live_workers(database), key=attrgetter("worker"))
    runs_in_hand = figures.runs_in_hand(database)
    blockage = budgets.blockage(runtime, counts)
    fullest = counts.begin("fullest", partial(figures.fullest_budgets, database))
    outcomes = counts.begin(("outcomes", window), partial(_outcomes, runtime, span))
    trends = counts.begin(("trends", window), partial(_trends, runtime, span))
    causes = counts.begin("causes", partial(failure_causes.of, runtime, {}))
    refused = counts.begin("refused", partial(figures.refused_schedules, runtime.store))
    versions, queues = site.unfinished.recount(), site.queues.recount()
    near = counts.begin("near", partial(_near_limits, runtime))
    known, names = counts.take(blockage), counts.take(fullest)
    page = Overview(
        has_runs=has_runs,
        workers=workers,
        runs_in_hand=runs_in_hand,
        blocking_budgets=budgets.rows(runtime, [*known.by_budget][:_ROWS] if known else [], known),
        fullest_budgets=budgets.rows(runtime, (names or [])[:_ROWS], known),
        budget_count=None if names is None else len(names),
        blockage=known,
        outcomes=counts.take(outcomes),
        trends=counts.take(trends),
        causes=counts.take(causes),
        versions=counts.take(versions),
        queues=counts.take(queues),
        near_limits=counts.take(near),
        refused_schedules=counts.take(refused),
        uncounted_events=0 if counts.is_fresh else counting.lag(runtime.store),
    )
    return render(
        request,
        "overview.html",
        it=page,
        window=window,
        windows=WINDOWS,
        most_near_limits=_MOST_NEAR_LIMITS,
        counts=counts,
    )


def _catch_up(runtime: Runtime) -> None:
    with _catching_up:  # Or two counts would both read every page of the log.
        counting.catch_up(runtime.store)


def _near_limits(runtime: Runtime) -> list[figures.NearLimit]:
    _catch_up(runtime)
    return figures.near_limits(runtime.database, _NEAR_SHARE, _MOST_NEAR_LIMITS)


def _outcomes(runtime: Runtime, window: Window) -> Outcomes:
    since = datetime.fromtimestamp(window.runs.start(runtime.clock.seconds()), UTC)
    completed, failed = (
        run_search.count_workflows(runtime, {"status": status, "since": since})
        for status in (Status.COMPLETED, Status.FAILED)
    )
    return Outcomes(since, completed, failed)


def _trends(runtime: Runtime, window: Window) -> Trends:
    _catch_up(runtime)
    now = runtime.clock.now()
    since, spending_since = (
        datetime.fromtimestamp(it.start(now.timestamp()), UTC) for it in window
    )
    today = periods.period_start("day", "UTC", now)
    spent, spent_today = (
        spending.total(runtime, {"since": start}).cost_units for start in (spending_since, today)
    )
    flow = figures.throughput(runtime.database, since.timestamp(), window.runs.seconds)
    endings = [
        Series(name.capitalize(), name, {at: getattr(counts, name) for at, counts in flow.items()})
        for name in ("completed", "failed", "cancelled")
    ]
    return Trends(
        since,
        Chart(window.runs, since.timestamp(), endings),
        spending_since,
        spent,
        today,
        spent_today,
        _spending(runtime, "workflow", window.spending, spending_since),
        _spending(runtime, "tenant", window.spending, spending_since),
    )


def _spending(
    runtime: Runtime, by: Literal["workflow", "tenant"], axis: Axis, since: datetime
) -> Chart:
    """The hourly sums lack compensations, which the ledger has. They are added to the totals."""
    costs = figures.costs(runtime.database, by, since.timestamp(), axis.seconds, _DEAREST)
    totals = Counter({name: values.total() for name, values in costs.items()})
    for row in ledger.usage(runtime, [by], "UTC", {"since": since, "kind": "compensation"}):
        name = row.keys[0] or ""
        totals[name if name in costs or not name else None] += row.cost_units
    # Colours follow the names and not the ranks, which would swap them as people watch.
    series = [
        Series(name, f"series-{number}", costs[name], totals[name], {by: name})
        for number, name in enumerate(sorted(name for name in costs if name), 1)
    ]
    for key, label, tone in (("", "No tenant", "series-none"), (None, "Others", "series-rest")):
        if key in totals:
            series.append(Series(label, tone, costs.get(key, {}), totals[key]))
    return Chart(axis, since.timestamp(), series)
