"""A user's own connection, inside their transaction: sqlite3, psycopg, SQLAlchemy or Django.

Even reads go through it: it sees what that transaction has posted, and on SQLite it may hold the
only write lock.
"""

import asyncio
import inspect
import sqlite3
from collections.abc import Callable, Iterable
from contextlib import closing
from functools import partial
from typing import Any

from ...domain.errors import ArgumentError
from ..database import sql
from ..database.base import Database, Fetch, Reader
from . import relay

_Parameters = dict[str, object]
_Driver = Callable[[Any, str, _Parameters], Any]


class UserConnection(Reader):
    def __init__(self, own: Database, connection: object) -> None:
        self.statements = own.statements
        dialect, self._fetch = _adapted(connection)
        if dialect != own.dialect or not own.admit(self._fetch):
            schema = " Its search_path must find the same tables." * (dialect == "postgresql")
            raise ArgumentError(
                f"connection= must be on the app's database, {own.location}.{schema}"
            )
        # On SQLite it holds the write lock, which another connection would wait for in vain.
        self.cipher = own.cipher_through(self._fetch) if dialect == "sqlite" else own.cipher

    def query(self, text: str, parameters: dict[str, object]) -> list[Any]:
        return self.cipher.opened(self._fetch(text, parameters))


def _adapted(connection: Any) -> tuple[str, Fetch]:
    """The connection's dialect, and a function that runs a statement on it."""
    dialect, driver = _driver_for(connection)
    fetch, lender = partial(driver, connection), relay.current.get()
    is_async = inspect.iscoroutinefunction(driver)
    if lender is None:
        if is_async:
            raise ArgumentError("With an async connection, use app.aio, as in app.aio.dispatch.")
        return dialect, fetch
    if driver is _django:
        from asgiref.sync import sync_to_async

        fetch = partial(sync_to_async(fetch))  # To the thread of the task's own queries.
    elif not (is_async or driver is _sqlite):  # One of sqlite3 is tied to the thread that made it.
        fetch = partial(asyncio.to_thread, fetch)
    return dialect, lambda text, parameters: lender.run(partial(fetch, text, parameters))


def _driver_for(connection: Any) -> tuple[str, _Driver]:
    libraries = {kind.__module__.partition(".")[0] for kind in type(connection).__mro__}
    if commit := getattr(connection, "commit", None):
        is_async = inspect.iscoroutinefunction(commit)
        if isinstance(connection, sqlite3.Connection):
            return "sqlite", _sqlite
        if "aiosqlite" in libraries:
            return "sqlite", _aiosqlite
        if "psycopg" in libraries:
            return "postgresql", _psycopg_async if is_async else _psycopg
        if "django" in libraries and hasattr(connection, "vendor"):
            return connection.vendor, _django
        if "sqlalchemy" in libraries and hasattr(connection, "scalars"):
            bind = connection if hasattr(connection, "dialect") else connection.get_bind()
            return bind.dialect.name, _sqlalchemy_async if is_async else _sqlalchemy
    raise ArgumentError(
        "connection= must be a connection of sqlite3, aiosqlite, psycopg, SQLAlchemy or Django, "
        f"or a SQLAlchemy session, not {type(connection).__qualname__}."
    )


def _sqlite(connection: sqlite3.Connection, text: str, parameters: _Parameters) -> list[Any]:
    with closing(connection.cursor()) as cursor:
        cursor.row_factory = None
        return cursor.execute(text, parameters).fetchall()


async def _aiosqlite(connection: Any, text: str, parameters: _Parameters) -> list[Any]:
    async with connection.execute(text, parameters) as cursor:
        cursor.row_factory = None
        return list(await cursor.fetchall())


def _psycopg(connection: Any, text: str, parameters: _Parameters) -> list[Any]:
    import psycopg

    with psycopg.Cursor(connection, row_factory=psycopg.rows.tuple_row) as cursor:
        return cursor.execute(sql.with_placeholders(text), parameters).fetchall()


async def _psycopg_async(connection: Any, text: str, parameters: _Parameters) -> list[Any]:
    import psycopg

    async with psycopg.AsyncCursor(connection, row_factory=psycopg.rows.tuple_row) as cursor:
        await cursor.execute(sql.with_placeholders(text), parameters)
        return await cursor.fetchall()


def _django(connection: Any, text: str, parameters: _Parameters) -> list[Any]:
    with connection.cursor() as cursor, connection.wrap_database_errors:
        if connection.vendor == "sqlite":  # Its cursor would take every % for a placeholder.
            connection.validate_no_broken_transaction()
            return _sqlite(connection.connection, text, parameters)
        cursor.execute(sql.with_placeholders(text), parameters)
        return _without_views(cursor.fetchall())


def _sqlalchemy(connection: Any, text: str, parameters: _Parameters) -> list[Any]:
    import sqlalchemy

    return _rows(connection.execute(sqlalchemy.text(text), parameters))


async def _sqlalchemy_async(connection: Any, text: str, parameters: _Parameters) -> list[Any]:
    import sqlalchemy

    return _rows(await connection.execute(sqlalchemy.text(text), parameters))


def _rows(result: Any) -> list[Any]:
    return _without_views(result if result.returns_rows else ())


def _without_views(rows: Iterable[Any]) -> list[Any]:
    """psycopg2 gives views in place of bytes, and libraries pass on what their driver gives."""
    return [tuple(bytes(v) if isinstance(v, memoryview) else v for v in row) for row in rows]
