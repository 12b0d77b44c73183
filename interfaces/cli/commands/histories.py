"""The `reins workflow` commands that go through a history, or copy one."""

from typing import Annotated

import typer

from ....application.history import exports, imports
from ....application.history.run_history import History
from ....application.reins import Reins, runtime_of
from ....domain.budgets.units import CostUnit
from ....domain.run import status_report
from .. import terminal
from ..databases import Db, RunEnding, connect, cost_unit, could_be_id, full_id
from ..json_input import FORMS, read_export, read_json
from ..options import AlwaysJson, AsJson
from ..views.changes_view import change_record, show_changes
from ..views.status_view import show_status

RunOrFile = Annotated[
    str,
    typer.Argument(
        metavar="ID|FILE", help="A run's id or its ending; or an export, with - for standard input."
    ),
]
At = Annotated[
    int | None, typer.Option(min=1, metavar="N", help="An event's number. Default: the last.")
]


def history_of(app: Reins, given: str) -> History:
    """A file needs no database, and is checked as for an import."""
    if could_be_id(given):
        return History.shown(runtime_of(app), full_id(app, given))
    return imports.read(read_export(given)).history.whole()


def replay(source: RunOrFile, at: At = None, as_json: AsJson = False, db: Db = None) -> None:
    """Show what each event changed, and the run as it then stood."""
    with connect(db) as app:
        history = history_of(app, source).up_to(at)
        unit = cost_unit(app) if could_be_id(source) else CostUnit()
    status = status_report.status_of(history.run())
    if as_json:
        changes = [change_record(change) for change in history.changes()]
        terminal.as_json(exports.record(status) | {"changes": changes})
    else:
        show_changes(history)
        terminal.say()
        show_status(status, unit)


def fork(
    run: RunEnding,
    at: At = None,
    state: Annotated[
        str | None, typer.Option(metavar="JSON", help=f"What to merge into the state. {FORMS}")
    ] = None,
    as_json: AsJson = False,
    db: Db = None,
) -> None:
    """Start a run that goes on from an event of another, and print its id."""
    changes = read_json(state, "--state")
    with connect(db) as app:
        _announce(app, app.fork(full_id(app, run), at, changes), as_json=as_json)


def export(run: RunEnding, as_json: AlwaysJson = False, db: Db = None) -> None:
    """Print a run's status, definition and events as JSON."""
    with connect(db) as app:
        terminal.as_json(app.export(full_id(app, run)))


def import_run(
    file: Annotated[str, typer.Argument(metavar="FILE", help="An export; - for standard input.")],
    as_json: AsJson = False,
    db: Db = None,
) -> None:
    """Load an exported run under its own id, and print that."""
    document = read_export(file)
    with connect(db, may_create=True) as app:
        _announce(app, run_id := app.import_run(document), as_json=as_json)
        if not app.workflow_status(run_id).status.has_ended:
            terminal.note(f"It is paused. To go on: reins workflow resume {run_id}")


def _announce(app: Reins, run_id: str, *, as_json: bool) -> None:
    if as_json:
        terminal.as_json(exports.record(app.workflow_status(run_id)))
    else:
        terminal.say(run_id)
