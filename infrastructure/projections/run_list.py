"""The run list: one row for each run, read a page at a time."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, NamedTuple

from ...domain.budgets import meters
from ...domain.events.lifecycle import Dispatched
from ...domain.run.aggregate import Run
from ...domain.status import RunSummary, Status
from ...domain.values import ids
from ..database.base import Database
from ..database.writes import Row, Write
from .footprint import Footprint

BUDGET_TAG = ""
"""No user's tag has this name. Its values are the names of meters."""

_PAGE_SIZE = 500
_HAS_KEY = "r.id = (SELECT run_id FROM reins_workflow_dispatch_keys WHERE idempotency_key = :key)"
_SELECT = """
SELECT CAST(id AS text), name, status, step, version, definition_hash, idempotency_key,
    CAST(parent_id AS text), tags, error_type, transitions, cost_units, created_at, updated_at,
    tenant
"""
_WITH_UNTAGGED = """(
    SELECT tag, value, run_id FROM reins_run_tags WHERE tag = :tag{at} AND value = :value{at}
    UNION SELECT :tag{at}, :value{at}, {key} FROM json_each(:untagged)
)"""
_FIRST_FORMAT = "(SELECT *, CAST(NULL AS text) AS tenant FROM reins_runs)"


def summarise(write: Write, run: Run, before: Footprint) -> None:
    progress, failure = run.progress, run.progress.failure
    row: Row = {
        "id": run.id,
        "updated_at": run.modified_on.timestamp(),
        "transitions": progress.budget.transitions,
        "cost_units": progress.budget.cost_units,
        "status": run.status.value,
        "step": run.current_step,
        "error_type": failure and (failure.error_type or failure.kind).replace("\0", "")[:255],
    }
    if before.version:
        write.rows["changed_runs"].append(row)
        return
    origin = progress.origin
    row["created_at"], row["parent_id"] = run.created_on.timestamp(), origin.parent_id
    row["name"], row["version"] = run.definition.name, run.definition.version
    row["definition_hash"], row["tenant"] = run.definition.hash, origin.routing.tenant
    introduce(write, row, origin.idempotency_key, origin.tags)


def introduce(write: Write, summary: Row, key: str | None, tags: dict[str, str]) -> None:
    run_id = summary["id"]
    summary["idempotency_key"], summary["tags"] = key, json.dumps(tags) if tags else None
    write.rows["new_runs"].append(summary)
    for tag, value in tags.items():
        write.rows["tags"].append({"tag": tag, "value": value, "run_id": run_id})
    if key is not None:
        write.rows["keys"].append({"key": key, "run_id": run_id})
        write.claims.add(("key", key))


def budget_tags(first: Dispatched) -> list[Row]:
    """What finds a run by its shared budgets, and a fork by the trees that it stays under.

    No commit waits for these: whoever follows the log writes them.
    """
    names = [meters.meter(meters.SHARED, name) for name in first.routing.shared_budgets]
    if first.lineage:
        names += [meters.meter(meters.TREE_COST, head) for head in first.ancestor_trees]
    return [{"tag": BUDGET_TAG, "value": name, "run_id": first.originator_id} for name in names]


@dataclass(frozen=True)
class Filter:
    columns: dict[str, str] = field(default_factory=dict)
    """What each of these columns must equal. The names are ours, never a user's."""
    tags: dict[str, str] = field(default_factory=dict)
    since: datetime | None = None
    until: datetime | None = None
    idempotency_key: str | None = None
    before: str | None = None
    statuses: tuple[str, ...] | None = None
    untagged: tuple[str, ...] = ()
    """Runs that match the budget's tag, though they have yet to be given it."""

    @property
    def below(self) -> str:
        """An id holds its run's time, so the order and the time filters need no index."""
        latest = ids.new_run_id(self.until, 0) if self.until else ids.HIGHEST
        return min(latest, self.before or ids.HIGHEST)


class Cause(NamedTuple):
    error_type: str
    workflow: str
    step: str | None
    runs: int
    newest_id: str


def newest_first(database: Database, chosen: Filter, limit: int | None) -> Iterator[RunSummary]:
    if chosen.statuses == ():
        return
    text, parameters = page_query(database, chosen)
    while limit is None or limit > 0:
        size = _PAGE_SIZE if limit is None else min(limit, _PAGE_SIZE)
        rows = database.query(text, parameters | {"size": size})
        yield from map(_summary, rows)
        if len(rows) < size:
            return
        parameters["below"], limit = rows[-1][0], None if limit is None else limit - size


def count(database: Database, chosen: Filter) -> int:
    return 0 if chosen.statuses == () else int(database.query(*count_query(database, chosen))[0][0])


def oldest_ids(database: Database, chosen: Filter) -> list[str]:
    """Of all that match, so parents come before their children."""
    matches, order, parameters = _matching(database, chosen)
    text = f"SELECT CAST(r.id AS text) {matches}{_has_status(chosen)} ORDER BY {order}"
    return [] if chosen.statuses == () else [row[0] for row in database.query(text, parameters)]


def causes(database: Database, chosen: Filter) -> list[Cause]:
    """Of the failed runs that match. The commonest comes first."""
    matches, _, parameters = _matching(database, chosen)
    columns = "r.error_type, r.name, r.step"
    text = (
        f"SELECT {columns}, count(*), max(CAST(r.id AS text)) {matches} AND r.status = 'failed' "
        f"GROUP BY {columns} ORDER BY 4 DESC, 5 DESC"
    )
    return [Cause(*row) for row in database.query(text, parameters)]


def page_query(database: Database, chosen: Filter) -> tuple[str, Row]:
    """An index has the runs of one status in order, so several are read apart and merged."""
    matches, order, parameters = _matching(database, chosen)
    page, statuses = f"ORDER BY {order} DESC LIMIT :size", chosen.statuses or ()
    if len(statuses) < 2 or chosen.tags or chosen.idempotency_key:
        return f"{_SELECT} {matches}{_has_status(chosen)} {page}", parameters
    parts = " UNION ALL ".join(
        f"SELECT * FROM (SELECT r.* {matches} AND r.status = :status{at} {page}) s{at}"
        for at in range(len(statuses))
    )
    return f"{_SELECT} FROM ({parts}) pages ORDER BY pages.id DESC LIMIT :size", parameters


def count_query(database: Database, chosen: Filter) -> tuple[str, Row]:
    matches, _, parameters = _matching(database, chosen)
    return f"SELECT count(*) {matches}{_has_status(chosen)}", parameters


def _matching(database: Database, chosen: Filter) -> tuple[str, str, Row]:
    """All of a query from its FROM on, but for the statuses; its order; and its parameters."""
    parameters: Row = {"below": chosen.below, **chosen.columns}
    parameters |= {f"status{at}": status for at, status in enumerate(chosen.statuses or ())}
    table = _FIRST_FORMAT if database.is_old() else "reins_runs"
    source, order = f"{table} r", "t0.run_id" if chosen.tags else "r.id"
    conditions = [f"{order} < :below", *(f"r.{column} = :{column}" for column in chosen.columns)]
    for at, (tag, value) in enumerate(chosen.tags.items()):
        tags = "reins_run_tags"
        if tag == BUDGET_TAG and chosen.untagged:
            key = "key" if database.dialect == "sqlite" else "CAST(key AS uuid)"
            tags = _WITH_UNTAGGED.format(at=at, key=key)
            parameters["untagged"] = json.dumps(dict.fromkeys(chosen.untagged, 0))
        source += f" JOIN {tags} t{at} ON t{at}.run_id = r.id"
        conditions.append(f"t{at}.tag = :tag{at} AND t{at}.value = :value{at}")
        parameters |= {f"tag{at}": tag, f"value{at}": value}
    if chosen.idempotency_key:
        conditions.append(_HAS_KEY)
        parameters["key"] = chosen.idempotency_key
    if chosen.since:
        conditions.append(f"{order} >= :since")
        parameters["since"] = ids.new_run_id(chosen.since, 0)
    return f"FROM {source} WHERE {' AND '.join(conditions)}", order, parameters


def _has_status(chosen: Filter) -> str:
    listed = ", ".join(f":status{at}" for at in range(len(chosen.statuses or ())))
    return listed and f" AND r.status IN ({listed})"


def _summary(row: tuple[Any, ...]) -> RunSummary:
    run_id, name, status, step, version, digest, key, parent_id, tags, error_type = row[:10]
    transitions, cost_units, created_at, updated_at, tenant = row[10:]
    return RunSummary(
        id=run_id,
        name=name,
        status=Status(status),
        current_step=step,
        definition_version=version,
        definition_hash=digest,
        idempotency_key=key,
        parent_id=parent_id,
        tags=json.loads(tags or "{}"),
        error_type=error_type,
        transitions=transitions,
        cost_units=cost_units,
        created_at=_moment(created_at),
        updated_at=_moment(updated_at),
        tenant=tenant,
    )


def _moment(stored: float | datetime) -> datetime:
    return (
        stored.astimezone(UTC)
        if isinstance(stored, datetime)
        else datetime.fromtimestamp(stored, UTC)
    )
