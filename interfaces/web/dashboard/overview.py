"""What the overview shows."""

from collections import Counter
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from typing import Literal, NamedTuple

from ....application.runtime import Runtime
from ....domain.events.settings import ScheduleSet
from ....domain.scheduling.due_work import Capabilities
from ....domain.status import RunSummary, Status
from ....infrastructure.database.base import Database
from ....infrastructure.projections import presence
from ....infrastructure.statistics import counting, figures
from ..cached_figures import CachedFigure
from ..site_state import SiteState
from .charts import Axis, Chart, Series

_NEAR_SHARE = 0.8
_ROWS = 6
_DEAREST = 5
_CATCH_UP_SECONDS = 0.03

WindowName = Literal["1h", "24h", "7d", "30d"]


class Window(NamedTuple):
    label: str
    runs: Axis
    spending_label: str
    spending: Axis
    """Spending is counted by the hour, so it is never shown for less than a day."""


WINDOWS: dict[WindowName, Window] = {
    "1h": Window("hour", Axis(60, 60), "24 hours", Axis(24, 3600)),
    "24h": Window("24 hours", Axis(48, 1800), "24 hours", Axis(24, 3600)),
    "7d": Window("7 days", Axis(56, 3 * 3600), "7 days", Axis(28, 6 * 3600)),
    "30d": Window("30 days", Axis(60, 12 * 3600), "30 days", Axis(30, 86400)),
}


class Trends(NamedTuple):
    totals: figures.Throughput
    endings: Chart
    by_workflow: Chart
    by_tenant: Chart


@dataclass(frozen=True)
class Overview:
    """What is None is being counted for the first time."""

    uncounted_events: int
    trends: Trends
    workers: list[Capabilities]
    runs_in_hand: Counter[str]
    shared_budgets: list[figures.Allowance]
    failures: list[RunSummary]
    versions: dict[figures.Version, Counter[Status]] | None
    queues: list[figures.Queue] | None
    near_limits: list[figures.NearLimit] | None
    refused_schedules: list[ScheduleSet] | None

    @property
    def unfinished(self) -> Counter[Status]:
        return sum((self.versions or {}).values(), Counter())

    @property
    def is_whole(self) -> bool:
        parts = self.versions, self.queues, self.near_limits, self.refused_schedules
        return not self.uncounted_events and None not in parts


class Overviews:
    def __init__(self, site: SiteState) -> None:
        self._site, runtime = site, site.runtime
        self._trends = {
            name: CachedFigure(partial(_trends, runtime, it)) for name, it in WINDOWS.items()
        }
        self._near = CachedFigure(lambda: figures.near_limits(runtime.database, _NEAR_SHARE, _ROWS))
        self._refused = CachedFigure(lambda: figures.refused_schedules(runtime.store))

    def latest(self, window: WindowName) -> Overview:
        site, store = self._site, self._site.runtime.store
        failures = list(site.app.list_workflows(status=Status.FAILED, limit=_ROWS))
        is_caught_up = counting.catch_up(store, seconds=_CATCH_UP_SECONDS)
        for cached in (
            self._trends[window],
            site.unfinished,
            site.queues,
            self._near,
            self._refused,
        ):
            cached.recount()
        return Overview(
            uncounted_events=0 if is_caught_up else counting.lag(store),
            workers=sorted(presence.live_workers(store.database), key=attrgetter("worker")),
            runs_in_hand=figures.runs_in_hand(store.database),
            shared_budgets=figures.shared_budgets(store.database, _ROWS),
            failures=failures,
            trends=self._trends[window].latest(),
            versions=site.unfinished.if_any(),
            queues=site.queues.if_any(),
            near_limits=self._near.if_any(),
            refused_schedules=self._refused.if_any(),
        )


def _trends(runtime: Runtime, window: Window) -> Trends:
    database, now = runtime.database, runtime.clock.seconds()
    start = window.runs.start(now)
    flow = figures.throughput(database, start, window.runs.seconds)
    endings = [
        Series(name.capitalize(), name, {at: getattr(counts, name) for at, counts in flow.items()})
        for name in ("completed", "failed", "cancelled")
    ]
    return Trends(
        figures.Throughput(*map(sum, zip(*flow.values(), strict=True))),
        Chart(window.runs, start, endings),
        _spending(database, "workflow", window.spending, now),
        _spending(database, "tenant", window.spending, now),
    )


def _spending(
    database: Database, by: Literal["workflow", "tenant"], axis: Axis, now: float
) -> Chart:
    start = axis.start(now)
    costs = figures.costs(database, by, start, axis.seconds, _DEAREST)
    # Colours follow the names and not the ranks, which would swap them as people watch.
    named = enumerate(sorted(name for name in costs if name), 1)
    series = [Series(name, f"series-{number}", costs[name]) for number, name in named]
    for name, label, tone in (("", "No tenant", "series-none"), (None, "Others", "series-rest")):
        if name in costs:
            series.append(Series(label, tone, costs[name]))
    return Chart(axis, start, series)
