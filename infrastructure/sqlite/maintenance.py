"""Maintenance on SQLite. Each routine is a group of statements in `maintenance.sql`."""

import sqlite3
from collections.abc import Callable, Sequence

from ..database import sql
from ..database.base import Result, Scan
from ..database.sealed_columns import Replacement, SealedColumn
from ..database.writes import Row
from . import write_ahead_log

_STATEMENTS = sql.statements(__package__, "maintenance.sql")


def maintain(
    connection: sqlite3.Connection,
    routine: str,
    sections: dict[str, list[Row]],
    guard: Callable[[sqlite3.Connection], None],
) -> bool:
    connection.execute("BEGIN IMMEDIATE")
    guard(connection)
    for name, text in _STATEMENTS.items():
        routines, section, action = name.split(".")
        if routine not in routines.split("+") or not (rows := sections.get(section)):
            continue
        if action != "object":
            connection.executemany(text, rows)
        elif any(connection.execute(text, row).fetchall() for row in rows):
            connection.execute("ROLLBACK")
            return False
    connection.execute("COMMIT")
    if sections.get("erasure"):
        write_ahead_log.empty(connection)
    return True


def replace(
    connection: sqlite3.Connection, column: SealedColumn, replacements: Sequence[Replacement]
) -> int:
    where = " AND ".join(f"{name} = ?" for name in (*column.key, column.name))
    connection.execute("BEGIN IMMEDIATE")
    replaced = connection.executemany(
        f"UPDATE {column.table} SET {column.name} = ? WHERE {where}",
        [(new, *key, old) for key, old, new in replacements],
    ).rowcount
    connection.execute("COMMIT")
    return replaced


def at_one_moment(connection: sqlite3.Connection, action: Callable[[Scan], Result]) -> Result:
    connection.execute("BEGIN")
    result = action(connection.execute)
    connection.execute("ROLLBACK")
    return result
