"""The rows that belong to one stream: which it should have, and how the stored ones differ."""

from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from typing import NamedTuple

from ....domain.run.aggregate import Run
from ....domain.scheduling.due_work import ANY_WORKER, GATED, LEASE
from ...database.writes import Row, Write
from ...ledger import postings
from ...projections import hold_lines, lanes, run_list, session_table, stopped_runs, work_queue
from ...projections.footprint import Footprint
from ...statistics.counting import TRAIL_LIMITS
from .findings import Difference, Finding, unlike

Sections = Mapping[str, list[Row]]

_LONGEST_CLAIM_SECONDS = 7 * 24 * 3600


class Table(NamedTuple):
    name: str
    key: tuple[str, ...]
    others: tuple[str, ...] = ()


TABLES = {
    "runs": Table(
        "reins_runs",
        ("id",),
        (
            *("created_at", "updated_at", "transitions", "cost_units", "parent_id", "name"),
            *("version", "definition_hash", "idempotency_key", "tags", "status", "step"),
            *("error_type", "tenant"),
        ),
    ),
    "keys": Table("reins_workflow_dispatch_keys", ("key", "run_id")),
    "tags": Table("reins_run_tags", ("tag", "value", "run_id")),
    "work": Table("reins_work", ("id", "slot"), ("lane", "priority", "due_at")),
    "watches": Table("reins_watches", ("run_id", "watcher_id")),
    "waiting_holds": Table(
        "reins_waiting_holds",
        ("run_id", "number", "meter"),
        ("asked_at", "token", "amount", "own", "has_spent", "waits_for", "kept_free"),
    ),
    "snapshots": Table("reins_stream_snapshots", ("id",), ("version",)),
    "trails": Table(
        "reins_trails",
        ("run_id",),
        ("version", "started_workflows", "state_bytes", *TRAIL_LIMITS, "trail"),
    ),
    "charges": Table(
        "reins_charges",
        ("run_id", "quarter", "part"),
        ("account", "first_at", "last_at", "marks", "body"),
    ),
    "tombstones": Table("reins_tombstones", ("id", "lowest", "highest")),
    "stopped_runs": Table("reins_stopped_runs", ("run_id",), ("meter",)),
    "sessions": Table(
        "reins_sessions", ("id", "run_id"), ("terms", "is_stopped", "models", "priority", "seat")
    ),
    "receipts": Table(
        "reins_receipts",
        ("run_id", "token"),
        ("session_id", "given_to", "after_visit", "closed_by"),
    ),
    "paused_queues": Table("reins_queue_pauses", ("queue",)),
}
"""By the name of the section that puts a row there. `stray_` before it takes one away."""


def of_run(run: Run, now: float, leases: Mapping[str, float]) -> dict[str, list[Row]]:
    """`leases` says until when each known worker holds its runs."""
    write, nothing = Write(), Footprint()
    run.at(datetime.fromtimestamp(now, UTC))
    run_list.summarise(write, run, nothing)
    work_queue.queue_work(write, run, nothing, footprint := Footprint.of(run), (), 0)
    hold_lines.keep_places(write, run, nothing, footprint)
    for row in write.rows["work"]:
        if row["slot"].startswith(LEASE):
            row["due_at"] = leases.get(row["slot"].removeprefix(LEASE), now)
    stopped_runs.project(write, run)
    write.rows["runs"] = write.rows.pop("new_runs")
    tie, held = run.progress.session, session_table.row_of(run)
    write.rows["sessions"] = [{"id": tie.id, **held._asdict()}] if tie and held else []
    return write.rows


def is_note(work: Row) -> bool:
    """Work that came from outside the run. One too many only costs a worker a look."""
    return bool(
        work["slot"].startswith((lanes.CHILD_ENDED, lanes.CANCEL, lanes.TOP_UP, lanes.MAIL))
    )


def compare(stream_id: str, version: int, stored: Sections, due: Sections, now: float) -> Finding:
    finding = Finding("repair")
    finding.sections["streams"].append({"id": stream_id, "version": version})
    for section, table in TABLES.items():
        found = {_key(table, row): row for row in stored.get(section, ())}
        for row in due.get(section, ()):
            if (held := found.pop(key := _key(table, row), None)) is None:
                detail = f"{_named(stream_id, key)} is missing"
            else:
                detail = unlike(_evened(section, held, row, now), row)
            if detail:
                finding.note(Difference(table.name, stream_id, detail), section, row)
        for key, row in found.items():
            detail = f"{_named(stream_id, key)} does not follow from the log"
            finding.note(Difference(table.name, stream_id, detail), f"stray_{section}", row)
    return finding


def _evened(section: str, stored: Row, due: Row, now: float) -> Row:
    """The stored row, less the ways in which it may rightly differ."""
    if section == "charges" and postings.are_alike(stored["body"], due["body"]):
        return stored | {"body": due["body"]}
    return _unclaimed(stored, due, now) if section == "work" else stored


def _unclaimed(stored: Row, due: Row, now: float) -> Row:
    """Claims and heartbeats move work's time, so only a time that is far too late is wrong."""
    if due["slot"].startswith(GATED) and _is_released(stored["lane"], due["lane"]):
        stored = stored | {"lane": due["lane"]}
    is_in_time = (stored["due_at"] or 0) <= max(due["due_at"] or 0, now) + _LONGEST_CLAIM_SECONDS
    return stored | {"due_at": due["due_at"]} if is_in_time else stored


def _is_released(stored: str, due: str) -> bool:
    """The first release kept the gate in a ready lane, and an upgrade makes such work a chore."""
    with suppress(ValueError, TypeError):
        found, lane = (lanes.from_text(text)._replace(gate=None) for text in (stored, due))
        return not lanes.is_parked(stored) and found in (lane, ANY_WORKER)
    return False


def _key(table: Table, row: Row) -> tuple[object, ...]:
    return tuple([row[column] for column in table.key])


def _named(stream_id: str, key: tuple[object, ...]) -> str:
    parts = ", ".join(repr(part) for part in key if part != stream_id)
    return f"the row for {parts}" if parts else "the row"
