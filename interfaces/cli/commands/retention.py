"""The `reins retention` commands."""

from contextlib import suppress
from datetime import timedelta
from typing import Annotated

import typer

from ....application.reins import runtime_of
from ....infrastructure.maintenance import retention
from .. import terminal
from ..databases import Db, connect
from ..filters import read_age
from ..options import AsJson


def set_retention(
    duration: Annotated[
        str, typer.Argument(metavar="DURATION", help="Such as 30d, or none to keep every run.")
    ],
    db: Db = None,
) -> None:
    """Have workers purge the trees of runs that ended longer ago than this."""
    kept = None
    with suppress(OverflowError):
        kept = read_age(duration)
    if kept is None and duration != "none":
        raise typer.BadParameter(f"{duration!r} is neither a duration such as 30d nor none.")
    with connect(db, may_create=True) as app:
        app.set_retention(kept)
    _tell(kept)


def show(as_json: AsJson = False, db: Db = None) -> None:
    """Show for how long ended runs are kept."""
    with connect(db) as app:
        seconds = retention.seconds_kept(runtime_of(app).store)
    if as_json:
        terminal.as_json({"seconds": seconds})
    else:
        _tell(None if seconds is None else timedelta(seconds=seconds))


def _tell(kept: timedelta | None) -> None:
    span = "ever" if kept is None else str(kept).removesuffix(", 0:00:00")
    terminal.say(f"Ended runs are kept for {span}.")
