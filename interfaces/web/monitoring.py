"""`/healthz`, and `/metrics`. The figures come from the database, so they cover every worker."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate
from typing import Any

from fastapi import APIRouter, HTTPException, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.registry import Collector

from ...application.reins import runtime_of
from ...domain.errors import DatabaseError
from ...domain.status import Status
from ...infrastructure.database.base import Database
from ...infrastructure.projections import presence
from ...infrastructure.statistics import counting, figures
from ...infrastructure.statistics.tallies import DURATION_BOUNDS
from .site_state import App, Site, SiteState

_HEALTH_PATIENCE_SECONDS = 3
_CATCH_UP_SECONDS = 0.05
_MAX_SHARED_BUDGETS = 1000
_ENDINGS = ("completed", "failed", "cancelled")

router = APIRouter()


@router.api_route("/healthz", methods=["GET", "HEAD"])
async def health(app: App) -> dict[str, str]:
    """It needs no token, so it tells nothing but whether the database answers."""
    try:
        async with asyncio.timeout(_HEALTH_PATIENCE_SECONDS):
            await asyncio.to_thread(runtime_of(app).database.check)
    except (DatabaseError, TimeoutError):
        raise HTTPException(503, "The database does not answer.") from None
    return {"status": "ok"}


@router.get("/metrics")
def metrics(site: Site) -> Response:
    site.runtime.inbox.process_all()
    counting.catch_up(site.runtime.store, seconds=_CATCH_UP_SECONDS)
    return Response(generate_latest(_Figures(site)), media_type=CONTENT_TYPE_PLAIN_0_0_4)


class _Figures(Collector):
    def __init__(self, site: SiteState) -> None:
        self._store = site.runtime.store
        self._totals = site.totals.recount()
        self._unfinished, self._queues = site.unfinished.recount(), site.queues.recount()

    def collect(self) -> Iterator[Metric]:
        totals = self._totals.latest()
        yield from _runs(totals)
        yield from _steps(totals)
        yield from _workers(self._store.database)
        yield from _shared_budgets(self._store.database)
        yield _unfinished(self._unfinished.latest())
        yield from _queues(self._queues.latest())
        lag = counting.lag(self._store)
        yield _gauge(
            "uncounted_events", "Events that the counters have yet to include.", [], [[lag]]
        )


def _runs(totals: figures.Totals) -> Iterator[Metric]:
    runs, costs, stops = totals.runs, totals.costs, totals.stops
    yield _counter("runs_dispatched", "Runs started.", ["workflow"], (row[:2] for row in runs))
    ended = ((row[0], *ending) for row in runs for ending in zip(_ENDINGS, row[2:], strict=True))
    yield _counter("runs_ended", "Runs that ended.", ["workflow", "status"], ended)
    yield _counter("cost_units", "Cost units spent.", ["workflow"], (row[:2] for row in costs))
    refunds = ((workflow, refunded) for workflow, _, refunded in costs if refunded)
    yield _counter("refunded_cost_units", "What corrections took back.", ["workflow"], refunds)
    yield _counter("budget_stops", "Runs that a limit stopped.", ["workflow", "limit"], stops)


def _unfinished(versions: dict[figures.Version, Counter[Status]]) -> Metric:
    unfinished: Counter[tuple[str, str]] = Counter()
    for version, counts in versions.items():
        unfinished.update({(version.workflow, status): n for status, n in counts.items()})
    rows = ((*labels, count) for labels, count in unfinished.items())
    return _gauge("runs_unfinished", "Runs that have not ended.", ["workflow", "status"], rows)


def _steps(totals: figures.Totals) -> Iterator[Metric]:
    labels = ["workflow", "step"]
    failed = ((workflow, step, count) for workflow, step, _, count in totals.steps)
    yield _counter("attempts_failed", "Attempts that failed or were lost.", labels, failed)
    counts: defaultdict[tuple[str, str], Counter[float | None]] = defaultdict(Counter)
    for workflow, step, bound, count in totals.durations:
        counts[workflow, step][bound] = int(count)
    durations = HistogramMetricFamily(
        "reins_step_duration_seconds", "From entering a step to completing it.", labels=labels
    )
    bounds = [*(str(float(bound)) for bound in DURATION_BOUNDS), "+Inf"]
    for workflow, step, seconds, _ in totals.steps:
        within = accumulate(counts[workflow, step][bound] for bound in (*DURATION_BOUNDS, None))
        durations.add_metric([workflow, step], list(zip(bounds, within, strict=True)), seconds)
    yield durations


def _workers(database: Database) -> Iterator[Metric]:
    workers = presence.live_workers(database)
    yield _gauge("workers", "Live workers.", [], [[len(workers)]])


def _queues(queues: list[figures.Queue]) -> Iterator[Metric]:
    for name, text, field in (
        ("queue_ready", "Work that is waiting for a worker.", "ready"),
        ("queue_unserved", "Ready work that no live worker can take.", "unserved"),
        ("queue_wait_seconds", "The age of the oldest ready work.", "longest_wait_seconds"),
        ("queue_paused", "1 if the queue is paused.", "is_paused"),
    ):
        yield _gauge(name, text, ["queue"], ((each.name, getattr(each, field)) for each in queues))


def _shared_budgets(database: Database) -> Iterator[Metric]:
    budgets = figures.shared_budgets(database, _MAX_SHARED_BUDGETS)
    for name, text, field in (
        ("shared_budget_cost_units", "What has been spent, in this period if it has one.", "spent"),
        ("shared_budget_max_cost_units", "What a shared budget allows.", "ceiling"),
    ):
        yield _gauge(
            name, text, ["budget"], ((each.name, getattr(each, field)) for each in budgets)
        )


def _counter(name: str, text: str, labels: list[str], rows: Iterable[Sequence[Any]]) -> Metric:
    return _filled(CounterMetricFamily(f"reins_{name}", text, labels=labels), rows)


def _gauge(name: str, text: str, labels: list[str], rows: Iterable[Sequence[Any]]) -> Metric:
    return _filled(GaugeMetricFamily(f"reins_{name}", text, labels=labels), rows)


def _filled(
    family: CounterMetricFamily | GaugeMetricFamily, rows: Iterable[Sequence[Any]]
) -> Metric:
    for *labels, value in rows:
        family.add_metric(labels, float(value))
    return family
