"""The `reins workflow` commands that only read."""

from collections.abc import Iterator
from itertools import chain, islice
from typing import Annotated

import typer

from ....application.history import exports
from ....domain.budgets.units import CostUnit
from ....domain.status import RunSummary
from .. import terminal
from ..databases import Db, RunEnding, connect, cost_unit, full_id
from ..filters import Filters
from ..options import AsJson
from ..terminal import Row
from ..views.advice import next_commands
from ..views.status_view import coloured, show_status
from ..views.timeline_view import show_timeline

_SCREENFUL = 40
_SHORT_ID_LENGTH = 8


def status(run: RunEnding, as_json: AsJson = False, db: Db = None) -> None:
    """Show where a run is, why, and what it has used."""
    with connect(db) as app:
        found = app.workflow_status(full_id(app, run))
        if as_json:
            terminal.as_json(exports.record(found))
        else:
            show_status(found, cost_unit(app), next_commands(app, found))


def list_runs(
    filters: Filters,
    limit: Annotated[
        int | None,
        typer.Option(min=0, metavar="N", help=f"Default: all, or {_SCREENFUL} on a terminal."),
    ] = None,
    as_json: AsJson = False,
    db: Db = None,
) -> None:
    """List runs, newest first."""
    with connect(db) as app:
        runs = filters.runs(app, limit)
        if as_json:
            terminal.as_json_array(map(exports.record, runs))
        else:
            most = _SCREENFUL if limit is None and terminal.is_watched() else None
            _show_list(runs, most, cost_unit(app))


def count_runs(filters: Filters, as_json: AsJson = False, db: Db = None) -> None:
    """Count the runs that `list` would show."""
    with connect(db) as app:
        count = filters.count(app)
    if as_json:
        terminal.as_json({"count": count})
    else:
        terminal.say(str(count))


def timeline(run: RunEnding, as_json: AsJson = False, db: Db = None) -> None:
    """Show a run's events, in order."""
    with connect(db) as app:
        events, unit = app.history(full_id(app, run)), cost_unit(app)
    if as_json:
        terminal.as_json_array(map(exports.event_record, events))
    else:
        show_timeline(events, unit)


def _show_list(runs: Iterator[RunSummary], most: int | None, unit: CostUnit) -> None:
    if (first := next(runs, None)) is None:
        terminal.note("No runs were found.")
        return
    headings = ["ID", "WORKFLOW", "STATUS", "STEP", "COST", "DISPATCHED", "ERROR", "KEY"]
    terminal.table((_row(run, unit) for run in islice(chain([first], runs), most)), headings)
    if next(runs, None):
        terminal.note(f"These are the newest {most}. For more, give --limit.")


def _row(run: RunSummary, unit: CostUnit) -> Row:
    return [
        run.id[-_SHORT_ID_LENGTH:] if terminal.is_watched() else run.id,
        run.name,
        coloured(run.status),
        run.current_step or "-",
        unit.shown(run.cost_units),
        f"{run.created_at:%Y-%m-%dT%H:%M:%SZ}",
        run.error_type or "-",
        run.idempotency_key or "-",
    ]
