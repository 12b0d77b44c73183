"""What the overview shows, and keeping it quick when the counting is slow."""

import threading
import time
from collections import Counter
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from datetime import datetime
from typing import Literal, NamedTuple

from ....application.app import Reins
from ....domain.abilities import Abilities
from ....domain.status import RunSummary, Status
from ....infrastructure import census, presence
from ....infrastructure.database import Database
from ....infrastructure.upkeep import following
from .charts import Axis, Chart, Series

NEAR_SHARE = 0.8

_ROWS = 6
_DEAREST = 5
_CATCH_UP_SECONDS = 0.03
_PATIENCE_SECONDS = 0.1
_REST_PER_SECOND_OF_COUNTING = 4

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


@dataclass(frozen=True)
class Overview:
    counted_at: datetime
    uncounted_events: int
    totals: census.Throughput
    endings: Chart
    by_workflow: Chart
    by_tenant: Chart
    unfinished: Counter[Status]
    versions: list[tuple[census.Version, Counter[Status]]]
    queues: list[census.Queue]
    workers: list[Abilities]
    runs_in_hand: Counter[str]
    near_limits: list[census.NearLimit]
    shared_budgets: list[census.Allowance]
    failures: list[RunSummary]


class Overviews:
    """All viewers share one count. If it takes long, they get the last one meanwhile."""

    def __init__(self, app: Reins) -> None:
        self._app = app
        self._lock = threading.Lock()
        self._counter = ThreadPoolExecutor(1, "reins-overview")
        self._counting: dict[WindowName, Future[Overview]] = {}
        self._latest: dict[WindowName, tuple[Overview, float]] = {}

    def latest(self, window: WindowName) -> Overview:
        with self._lock:
            known, rest_until = self._latest.get(window, (None, 0))
            if known and time.monotonic() < rest_until:
                return known
            if (count := self._counting.get(window)) is None or count.done():
                count = self._counting[window] = self._counter.submit(self._count, window)
        return known if known and wait([count], _PATIENCE_SECONDS).not_done else count.result()

    def _count(self, window: WindowName) -> Overview:
        began = time.monotonic()
        overview = _overview(self._app, WINDOWS[window])
        took = time.monotonic() - began
        rest = took * _REST_PER_SECOND_OF_COUNTING if took > _PATIENCE_SECONDS else 0
        self._latest[window] = overview, time.monotonic() + rest
        return overview


def _overview(app: Reins, window: Window) -> Overview:
    store, database = app._store, app._store.database
    failures = list(app.list_workflows(status=Status.FAILED, limit=_ROWS))
    is_caught_up = following.catch_up(store, seconds=_CATCH_UP_SECONDS)
    now, workers = store.clock.now(), presence.live_workers(database)
    start = window.runs.start(now.timestamp())
    flow = census.throughput(database, start, window.runs.seconds)
    endings = [
        Series(name.capitalize(), name, {at: getattr(counts, name) for at, counts in flow.items()})
        for name in ("completed", "failed", "cancelled")
    ]
    versions = census.unfinished(database)
    return Overview(
        counted_at=now,
        uncounted_events=0 if is_caught_up else following.lag(store),
        totals=census.Throughput(*map(sum, zip(*flow.values(), strict=True))),
        endings=Chart(window.runs, start, endings),
        by_workflow=_spending(database, "workflow", window.spending, now),
        by_tenant=_spending(database, "tenant", window.spending, now),
        unfinished=sum(versions.values(), Counter()),
        versions=sorted(versions.items(), key=lambda each: (-each[1].total(), each[0].workflow)),
        queues=census.queues(database, workers),
        workers=sorted(workers, key=lambda worker: worker.worker),
        runs_in_hand=census.runs_in_hand(database),
        near_limits=census.near_limits(database, NEAR_SHARE, _ROWS),
        shared_budgets=census.shared_budgets(database, _ROWS),
        failures=failures,
    )


def _spending(
    database: Database, by: Literal["workflow", "tenant"], axis: Axis, now: datetime
) -> Chart:
    start = axis.start(now.timestamp())
    costs = census.costs(database, by, start, axis.seconds, _DEAREST)
    # Colours follow the names and not the ranks, which would swap them as people watch.
    named = enumerate(sorted(name for name in costs if name), 1)
    series = [Series(name, f"series-{number}", costs[name]) for number, name in named]
    for name, label, tone in (("", "No tenant", "series-none"), (None, "Others", "series-rest")):
        if name in costs:
            series.append(Series(label, tone, costs[name]))
    return Chart(axis, start, series)
