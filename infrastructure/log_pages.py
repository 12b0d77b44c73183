"""The log in commit order, in pages that are bounded in both events and bytes."""

from typing import NamedTuple

from . import sql
from .database import Database
from .writes import Stored

_MAX_PAGE_EVENTS = 2_000
_MAX_PAGE_BYTES = 4 * 2**20

_STATEMENTS = sql.statements(__package__, "history.sql")


class Entry(NamedTuple):
    position: int
    workflow: str | None
    """From the run list, if that has the stream."""
    row: Stored


def last_position(database: Database) -> int:
    return database.fetch("last_position")[0][0] or 0


def page(database: Database, after: int, end: int | None) -> tuple[list[Entry], int]:
    """The next events, and the position to go on from, which is `after` if there are none."""
    up_to, size = after, 0
    wanted: dict[str, object] = {"after": after, "limit": _MAX_PAGE_EVENTS}
    for position, length in database.query(_STATEMENTS["sizes"], wanted):
        if size >= _MAX_PAGE_BYTES or (end is not None and position > end):
            break
        up_to, size = position, size + length
    if up_to == after:
        return [], after
    rows = database.query(_STATEMENTS["page"], {"after": after, "up_to": up_to})
    return [Entry(row[4], row[5], Stored(*row[:4])) for row in rows], up_to
