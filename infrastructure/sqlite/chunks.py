"""Storing chunks on SQLite, inside the caller's transaction."""

import sqlite3
from collections.abc import Sequence

from ..database import sql
from ..database.writes import Row

_STATEMENTS = sql.statements(__package__, "chunks.sql")


def enrol(connection: sqlite3.Connection, attempt: Row) -> list[str] | None:
    if not connection.execute(_STATEMENTS["run_exists"], attempt).fetchall():
        return None
    connection.execute(_STATEMENTS["enrol"], attempt)
    return [topic for (topic,) in connection.execute(_STATEMENTS["topics_since"], attempt)]


def append(connection: sqlite3.Connection, writes: Sequence[Row]) -> set[tuple[str, int]]:
    refused = set()
    for write in writes:
        if connection.execute(_STATEMENTS["accept"], write).rowcount:
            if write["count"]:
                connection.execute(_STATEMENTS["append"], write)
        elif not connection.execute(_STATEMENTS["has_landed"], write).fetchall():
            refused.add((write["id"], write["token"]))
    return refused
