"""Reading chunks and checkpoints."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

from ...domain.values import codec
from ..database.base import Database
from ..event_log import bodies
from ..logger import logger

_PAGE_ROWS = 256
_PAGE_BYTES = 64 * 1024


class Piece(NamedTuple):
    """A row: values that one attempt emitted in turn, or else the reset that took their place.

    A run's values and resets are numbered from 1, in the order in which they were stored.
    """

    last: int
    """The number of its last value, or of the reset."""
    first: int
    """The number of its first value, or of the first that the reset discards."""
    visit: int
    task: int
    token: int
    step: str
    body: bytes | None


class Page:
    __slots__ = ("is_full", "pieces")

    def __init__(self) -> None:
        self.pieces: list[Piece] = []
        self.is_full = False
        """More may follow."""


def pages(database: Database, cursors: Sequence[tuple[str, int]]) -> list[Page]:
    """For each run and number: what comes next. All are read at one moment."""
    found = [Page() for _ in cursors]
    if cursors and not database.is_old():
        limits = {"rows": _PAGE_ROWS, "bytes": _PAGE_BYTES}
        for row in sorted(database.fetch("chunks", cursors=json.dumps(cursors), **limits)):
            page = found[row[0]]
            page.pieces.append(Piece._make(row[2:]))
            page.is_full = row[1] >= _PAGE_BYTES or len(page.pieces) == _PAGE_ROWS
    return found


def number_before(database: Database, run_id: str, visit: int) -> int:
    """All that the steps after this visit have emitted, or ever will, comes after this number."""
    if database.is_old():
        return 0
    return int(database.fetch("chunk_before", id=run_id, visit=visit)[0][0])


def checkpoint(database: Database, run_id: str, visit: int, task: int) -> Any:
    """A damaged one is passed over, as its step can begin again."""
    if database.is_old():
        return None
    for (body,) in database.fetch("checkpoint", id=run_id, visit=visit, task=task):
        try:
            return decoded(body)
        except ValueError as error:
            message = "A checkpoint of run %s cannot be read: %s"
            logger.warning(message, run_id, error, extra={"run_id": run_id})
    return None


def decoded(body: bytes, count: int | None = None) -> Any:
    """A checkpoint, or a piece's list of so many values. Raises `ValueError` if it is damaged."""
    parts = bodies.unpack(body)
    if type(parts[0]) is not bytes:
        raise ValueError("it holds no value")
    value = codec.decode(parts[0])
    if count is not None and (type(value) is not list or len(value) != count):
        raise ValueError("it has the wrong number of values")
    return value
