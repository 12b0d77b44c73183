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
    workflow: str
    row: Stored


def page(database: Database, after: int) -> tuple[list[Entry], int]:
    """The next events of runs, and the position to go on from, which is `after` at the end."""
    up_to, size = after, 0
    wanted: dict[str, object] = {"after": after, "limit": _MAX_PAGE_EVENTS}
    for position, length in database.query(_STATEMENTS["sizes"], wanted):
        up_to, size = position, size + length
        if size >= _MAX_PAGE_BYTES:
            break
    if up_to == after:
        return [], after
    rows = database.query(_STATEMENTS["page"], {"after": after, "up_to": up_to})
    return [Entry(row[4], row[5], Stored(*row[:4])) for row in rows if row[5] is not None], up_to
