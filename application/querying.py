"""Asking about runs."""

import threading
from collections.abc import Iterator, Mapping
from dataclasses import replace
from datetime import datetime
from typing import Any, TypedDict, Unpack

from ..domain import arguments, ids, meters, reports
from ..domain.arguments import Duration, shown
from ..domain.demands import demands
from ..domain.errors import ArgumentError
from ..domain.events.base import RunEvent
from ..domain.ids import RunId
from ..domain.run import Run
from ..domain.status import Pending, RunSummary, Status, WorkflowStatus
from ..infrastructure import meters as stored_meters
from ..infrastructure import presence, summaries
from .core import Core
from .results import ResultWait

_TEXT_FILTERS = ("name", "version", "definition_hash", "step", "error_type")
_KEY = "idempotency_key"
_EARLIEST, _LATEST = datetime(1970, 1, 3), datetime(3000, 1, 1)  # noqa: DTZ001 (they bound local times)


class Filters(TypedDict, total=False):
    name: str | None
    status: Status | str | None
    version: str | None
    definition_hash: str | None
    step: str | None
    error_type: str | None
    parent_id: RunId | None
    tags: Mapping[str, str] | None
    since: datetime | None
    until: datetime | None
    idempotency_key: str | None
    before: RunId | None


class Querying(Core):
    def workflow_status(self, run_id: RunId) -> WorkflowStatus:
        """All that is known of a run just now."""
        return self._status_now(self._load(run_id))

    def result(self, run_id: RunId, timeout: Duration | None = None) -> dict[str, Any]:
        """Wait for the run's final state."""
        wait, ended = ResultWait(self, run_id, timeout), threading.Event()
        with wait.subscription(ended.set):
            while (state := wait.look()) is None:
                ended.wait(wait.pause())
                ended.clear()
        return state

    def list_workflows(
        self, *, limit: int | None = None, **filters: Unpack[Filters]
    ) -> Iterator[RunSummary]:
        """The runs that match every filter, newest first. Pages are fetched as they are needed.

        To go on from where an earlier list stopped, give its last run's id as `before`.
        """
        limit = None if limit is None else arguments.count(limit, "limit", least=0)
        wanted = _filter(filters)
        self._inbox.absorb_all()
        return summaries.newest_first(self._store.database, wanted, limit)

    def history(self, run_id: RunId) -> list[RunEvent]:
        """The run's events, in order."""
        return self._store.runs.history(self._inbox.absorb_for(run_id))

    def replay(self, run_id: RunId, at: int | None = None) -> WorkflowStatus:
        """The status as of the event with the version `at`, from the events alone."""
        at = None if at is None else arguments.count(at, "at")
        run = self._store.runs.replay(self._inbox.absorb_for(run_id), at)
        if at is not None and at > run.version:
            raise ArgumentError(
                f"Run {run.id} has {run.version} events, so there is no event {at}."
            )
        return reports.status_of(run)

    def _status_now(self, run: Run) -> WorkflowStatus:
        status = reports.status_of(run)
        if run.id in run.progress.origin.trees:
            status = replace(status, budget={**status.budget, **self._tree_usage(run)})
        if status.pending:
            status = replace(status, pending=self._with_obstacles(status.pending, run))
        return status

    def _tree_usage(self, run: Run) -> dict[str, int]:
        usage = {}
        for limit in (meters.TREE_COST, meters.TREE_WORKFLOWS):
            meter = stored_meters.read(self._store.database, meters.meter(limit, run.id))
            usage[limit.removeprefix("max_")] = meter.reading.amounts.spent
        return usage

    def _waits_for_hold(self, run: Run) -> bool:
        meter = stored_meters.read(self._store.database, meters.stalled(meters.OWN_COST, run.id))
        return meter.reading.amounts.held > 0

    def _with_obstacles(self, pending: Pending, run: Run) -> Pending:
        """Add what the run's own events cannot tell."""
        if pending.kind == "attempt" and self._waits_for_hold(run):
            pending = _adding(pending, "A hold is waiting in ctx.spend for other work to settle.")
        lanes = [demand.lane for demand in demands(run).values() if demand.lane.queue]
        if not lanes:
            return pending
        if ((queue := lanes[0].queue),) in self._store.database.fetch("paused_queues"):
            pending = _adding(pending, f"The queue {queue!r} is paused.")
        workers = presence.live_workers(self._store.database)
        for lane in lanes:
            if not any(worker.can_take(lane) for worker in workers):
                needs = [f"the handler {lane.handler!r}"] if lane.handler else []
                needs += ["code that fits this version of the workflow"] if lane.code else []
                lack = f"No live worker on the queue {lane.queue!r} has {' and '.join(needs)}."
                return replace(_adding(pending, lack), no_worker=True)
        return pending


def _adding(pending: Pending, sentence: str) -> Pending:
    return replace(pending, message=f"{pending.message} {sentence}")


def _filter(filters: Mapping[str, Any]) -> summaries.Filter:
    given = {name: value for name, value in filters.items() if value is not None}
    columns = {
        name: arguments.name(given.pop(name), name) for name in _TEXT_FILTERS if name in given
    }
    if "status" in given:
        statuses = tuple(status.value for status in Status)
        columns["status"] = arguments.choice(given.pop("status"), "status", statuses)
    if "parent_id" in given:
        columns["parent_id"] = ids.run_id(given.pop("parent_id"))
    tags = arguments.tags(given.pop("tags", {}))
    since, until = (_moment(given.pop(name, None), name) for name in ("since", "until"))
    key = arguments.name(given.pop(_KEY), "The idempotency key") if _KEY in given else None
    before = ids.run_id(given.pop("before")) if "before" in given else None
    for name in given:
        known = ", ".join(Filters.__annotations__)
        raise ArgumentError(f"There is no filter {name!r}. The filters are {known}.")
    return summaries.Filter(columns, tags, since, until, key, before)


def _moment(value: object, what: str) -> datetime | None:
    if value is None:
        return None
    if not isinstance(value, datetime):
        raise ArgumentError(f"{what} must be a datetime, not {shown(value)}.")
    # Local time cannot be worked out at the very ends of the calendar, where no run is.
    return value if value.tzinfo else min(max(value, _EARLIEST), _LATEST).astimezone()
