"""What the overview shows."""

from collections import Counter
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from typing import Literal, NamedTuple

from ....application.app import Reins
from ....domain.abilities import Abilities
from ....domain.status import RunSummary, Status
from ....infrastructure import census, presence
from ....infrastructure.database import Database
from ....infrastructure.upkeep import following
from ..recent import Recent
from ..served import Served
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
    totals: census.Throughput
    endings: Chart
    by_workflow: Chart
    by_tenant: Chart


@dataclass(frozen=True)
class Overview:
    """What is None is being counted for the first time."""

    uncounted_events: int
    trends: Trends
    workers: list[Abilities]
    runs_in_hand: Counter[str]
    shared_budgets: list[census.Allowance]
    failures: list[RunSummary]
    versions: dict[census.Version, Counter[Status]] | None
    queues: list[census.Queue] | None
    near_limits: list[census.NearLimit] | None

    @property
    def unfinished(self) -> Counter[Status]:
        return sum((self.versions or {}).values(), Counter())

    @property
    def is_whole(self) -> bool:
        parts = self.versions, self.queues, self.near_limits
        return not self.uncounted_events and None not in parts


class Overviews:
    def __init__(self, site: Served) -> None:
        self._site, app = site, site.app
        self._trends = {name: Recent(partial(_trends, app, it)) for name, it in WINDOWS.items()}
        self._near = Recent(lambda: census.near_limits(app._store.database, _NEAR_SHARE, _ROWS))

    def latest(self, window: WindowName) -> Overview:
        site, store = self._site, self._site.app._store
        failures = list(site.app.list_workflows(status=Status.FAILED, limit=_ROWS))
        is_caught_up = following.catch_up(store, seconds=_CATCH_UP_SECONDS)
        for figures in (self._trends[window], site.unfinished, site.queues, self._near):
            figures.recount()
        return Overview(
            uncounted_events=0 if is_caught_up else following.lag(store),
            workers=sorted(presence.live_workers(store.database), key=attrgetter("worker")),
            runs_in_hand=census.runs_in_hand(store.database),
            shared_budgets=census.shared_budgets(store.database, _ROWS),
            failures=failures,
            trends=self._trends[window].latest(),
            versions=site.unfinished.if_any(),
            queues=site.queues.if_any(),
            near_limits=self._near.if_any(),
        )


def _trends(app: Reins, window: Window) -> Trends:
    database, now = app._store.database, app._store.clock.seconds()
    start = window.runs.start(now)
    flow = census.throughput(database, start, window.runs.seconds)
    endings = [
        Series(name.capitalize(), name, {at: getattr(counts, name) for at, counts in flow.items()})
        for name in ("completed", "failed", "cancelled")
    ]
    return Trends(
        census.Throughput(*map(sum, zip(*flow.values(), strict=True))),
        Chart(window.runs, start, endings),
        _spending(database, "workflow", window.spending, now),
        _spending(database, "tenant", window.spending, now),
    )


def _spending(
    database: Database, by: Literal["workflow", "tenant"], axis: Axis, now: float
) -> Chart:
    start = axis.start(now)
    costs = census.costs(database, by, start, axis.seconds, _DEAREST)
    # Colours follow the names and not the ranks, which would swap them as people watch.
    named = enumerate(sorted(name for name in costs if name), 1)
    series = [Series(name, f"series-{number}", costs[name]) for number, name in named]
    for name, label, tone in (("", "No tenant", "series-none"), (None, "Others", "series-rest")):
        if name in costs:
            series.append(Series(label, tone, costs[name]))
    return Chart(axis, start, series)
