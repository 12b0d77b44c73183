"""Refusing a write that would wait for the lock of its own thread's transaction in Django."""

import sqlite3
import sys
from contextlib import closing, suppress
from pathlib import Path

from ...domain.errors import DatabaseError


class _AnsweredError(Exception):
    """Ends a backup after its first step."""


def require_none(path: Path) -> None:
    """Other libraries do not say which connections a thread has."""
    django = getattr(sys.modules.get("django.db"), "connections", None)
    if django is None or "settings" not in vars(django):  # It has never looked for a database.
        return
    for wrapper in django.all(initialized_only=True):
        theirs = wrapper.connection
        is_open = isinstance(theirs, sqlite3.Connection) and theirs.in_transaction
        if is_open and _is_on(theirs, path) and _has_write_lock(theirs):
            raise DatabaseError(
                f"Cannot write to the SQLite database {path}: the database is locked by this "
                "thread's own transaction.atomic() block. Give a dispatch or a signal "
                "connection=django.db.connection, make a hold or a model call outside the block, "
                "and leave any other call to transaction.on_commit()."
            )


def _is_on(connection: sqlite3.Connection, path: Path) -> bool:
    (_, _, file), *_ = connection.execute("PRAGMA database_list").fetchall()
    return bool(file) and Path(file).resolve() == path.resolve()


def _has_write_lock(connection: sqlite3.Connection) -> bool:
    """Python has no `sqlite3_txn_state`, but a connection that is writing refuses a backup."""
    statuses = []

    def stop(status: int, remaining: int, total: int) -> None:
        statuses.append(status)
        raise _AnsweredError

    with closing(sqlite3.connect(":memory:")) as scratch, suppress(_AnsweredError):
        connection.backup(scratch, pages=1, progress=stop)
    return statuses[0] in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED)
