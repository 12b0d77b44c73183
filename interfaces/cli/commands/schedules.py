"""The `reins schedule` commands."""

from typing import Annotated

import typer

from ....domain.events.settings import Overlap
from .. import terminal
from ..databases import Db, connect
from ..json_input import read_json
from ..options import Json, RunOptions

Name = Annotated[str, typer.Argument(metavar="NAME", help="The schedule's name.")]


def set_schedule(
    name: Name,
    workflow: Annotated[str, typer.Argument(metavar="WORKFLOW", help="A registered workflow.")],
    cron: Annotated[str, typer.Argument(metavar="CRON", help='Such as "30 9 * * MON".')],
    *,
    timezone: Annotated[str, typer.Option(metavar="ZONE", help="That of the ticks.")] = "UTC",
    overlap: Annotated[Overlap, typer.Option(help="While the last run is unfinished.")] = "allow",
    state: Json = None,
    options: RunOptions,
    db: Db = None,
) -> None:
    """Start one run at each tick of a cron expression."""
    initial, given = read_json(state, "--state"), options.read()
    with connect(db) as app:
        app.schedule(name, workflow, cron, timezone, initial, overlap=overlap, **given)
    terminal.say(f"The schedule {name!r} starts {workflow!r} at each tick of {cron!r}.")


def remove(name: Name, db: Db = None) -> None:
    """Start no more runs. Those that were started go on."""
    with connect(db) as app:
        app.unschedule(name)
    terminal.say(f"Removed the schedule {name!r}.")
