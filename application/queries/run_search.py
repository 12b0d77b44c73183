"""Finding runs: by their key, or by filters."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from typing import Any, TypedDict

from ...domain import arguments
from ...domain.arguments import shown
from ...domain.budgets import meters
from ...domain.errors import ArgumentError, DamagedStreamError
from ...domain.events.lifecycle import Dispatched
from ...domain.status import RunSummary, Status
from ...domain.values import ids
from ...domain.values.ids import RunId
from ...infrastructure.database.base import Database
from ...infrastructure.event_log import paging
from ...infrastructure.projections import run_list
from ...infrastructure.statistics import counting
from ..runtime import Runtime

_TEXT_FILTERS = ("name", "version", "definition_hash", "step", "error_type", "tenant")
_KEY = "idempotency_key"
_EARLIEST, _LATEST = datetime(1970, 1, 3), datetime(3000, 1, 1)  # noqa: DTZ001 (they bound local times)


class Filters(TypedDict, total=False):
    name: str | None
    status: Status | str | Collection[Status | str] | None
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
    tenant: str | None
    shared_budget: str | None


def find_run(runtime: Runtime, idempotency_key: str) -> str | None:
    try:
        key = arguments.name(idempotency_key, "The idempotency key")
    except ArgumentError:
        if isinstance(idempotency_key, str):
            return None  # No run can have it.
        raise
    rows = runtime.database.fetch("run_by_key", key=key)
    return str(rows[0][0]) if rows else None


def ids_ending_in(runtime: Runtime, ending: str) -> list[str]:
    """The newest few. `ending` has only the characters of an id."""
    return [row[0] for row in runtime.database.fetch("runs_by_ending", pattern=f"%{ending}")]


def list_workflows(runtime: Runtime, limit: int | None, filters: Filters) -> Iterator[RunSummary]:
    limit = None if limit is None else arguments.count(limit, "limit", least=0)
    return run_list.newest_first(runtime.database, _prepared(runtime, filters), limit)


def count_workflows(runtime: Runtime, filters: Filters) -> int:
    return run_list.count(runtime.database, _prepared(runtime, filters))


def matching_ids(runtime: Runtime, filters: Filters) -> list[str]:
    return run_list.oldest_ids(runtime.database, _prepared(runtime, filters))


def is_match(runtime: Runtime, run_id: str, filters: Filters) -> bool:
    wanted = _filter(filters)
    only = replace(wanted, columns=wanted.columns | {"id": ids.run_id(run_id)})
    return bool(run_list.count(runtime.database, only))


def failure_causes(runtime: Runtime, filters: Filters) -> list[run_list.Cause]:
    return run_list.causes(runtime.database, _prepared(runtime, filters))


def _prepared(runtime: Runtime, filters: Filters) -> run_list.Filter:
    wanted = _filter(filters)
    runtime.inbox.process_all()
    database, meter = runtime.database, wanted.tags.get(run_list.BUDGET_TAG)
    if meter and (database.is_old() or database.is_read_only()):
        after = 0 if database.is_behind else counting.positions(database).tallied
        return replace(wanted, untagged=tuple(_untagged(database, meter, after)))
    if meter:
        counting.catch_up(runtime.store)
    return wanted


def _untagged(database: Database, meter: str, after: int) -> Iterator[str]:
    """The runs after a position that are due this budget's tag, where it cannot be written."""
    pager = paging.Pager(database, after, paging.last_position(database))
    while not pager.pause:
        for entry in pager.next_page():
            with suppress(DamagedStreamError):
                first = entry.topic == Dispatched.TOPIC and entry.event(database)
                tags = run_list.budget_tags(first) if isinstance(first, Dispatched) else []
                yield from (tag["run_id"] for tag in tags if tag["value"] == meter)


def _filter(filters: Mapping[str, Any]) -> run_list.Filter:
    given = {name: value for name, value in filters.items() if value is not None}
    columns = {
        name: arguments.name(given.pop(name), name) for name in _TEXT_FILTERS if name in given
    }
    statuses = _statuses(given.pop("status")) if "status" in given else None
    if "parent_id" in given:
        columns["parent_id"] = ids.run_id(given.pop("parent_id"))
    tags = arguments.tags(given.pop("tags", {}))
    if "shared_budget" in given:
        budget = arguments.name(given.pop("shared_budget"), "shared_budget")
        tags[run_list.BUDGET_TAG] = meters.meter(meters.SHARED, budget)
    since, until = (_moment(given.pop(name, None), name) for name in ("since", "until"))
    key = arguments.name(given.pop(_KEY), "The idempotency key") if _KEY in given else None
    before = ids.run_id(given.pop("before")) if "before" in given else None
    for name in given:
        known = ", ".join(Filters.__annotations__)
        raise ArgumentError(f"There is no filter {name!r}. The filters are {known}.")
    return run_list.Filter(columns, tags, since, until, key, before, statuses)


def _statuses(given: object) -> tuple[str, ...]:
    known = tuple(status.value for status in Status)
    listed = given if isinstance(given, Collection) and not isinstance(given, str) else [given]
    return tuple(sorted({arguments.choice(status, "status", known) for status in listed}))


def _moment(value: object, what: str) -> datetime | None:
    if value is None:
        return None
    if not isinstance(value, datetime):
        raise ArgumentError(f"{what} must be a datetime, not {shown(value)}.")
    # Local time cannot be worked out at the very ends of the calendar, where no run is.
    return value if value.tzinfo else min(max(value, _EARLIEST), _LATEST).astimezone()
