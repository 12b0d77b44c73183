"""Running our statements on a user's connection: sqlite3, psycopg or SQLAlchemy, sync or async."""

import asyncio
import sqlite3
from collections.abc import Coroutine
from contextlib import closing
from contextvars import ContextVar
from typing import Any

from ..domain.errors import ArgumentError
from . import sql
from .database import Fetch

calling_loop: ContextVar[asyncio.AbstractEventLoop | None] = ContextVar("loop", default=None)
"""Set by `app.aio`, whose calls run in a thread, and must reach an async connection from there."""


def adapted(connection: Any) -> tuple[str, Fetch]:
    """The connection's dialect, and a function that runs a statement on it."""
    libraries = {kind.__module__.partition(".")[0] for kind in type(connection).__mro__}
    if isinstance(connection, sqlite3.Connection):
        return "sqlite", _sqlite(connection)
    if "psycopg" in libraries and hasattr(connection, "cursor"):
        return "postgresql", _psycopg(connection)
    if "sqlalchemy" in libraries and hasattr(connection, "commit"):
        bind = connection if hasattr(connection, "dialect") else connection.get_bind()
        return bind.dialect.name, _sqlalchemy(connection)
    raise ArgumentError(
        "connection= must be a connection of sqlite3, psycopg or SQLAlchemy, or a SQLAlchemy "
        f"session, not {type(connection).__qualname__}."
    )


def _sqlite(connection: sqlite3.Connection) -> Fetch:
    def fetch(text: str, parameters: dict[str, object]) -> list[Any]:
        with closing(connection.cursor()) as cursor:
            cursor.row_factory = None
            return cursor.execute(text, parameters).fetchall()

    return fetch


def _psycopg(connection: Any) -> Fetch:
    import psycopg
    from psycopg.rows import tuple_row

    def fetch(text: str, parameters: dict[str, object]) -> list[Any]:
        with psycopg.Cursor(connection, row_factory=tuple_row) as cursor:
            return cursor.execute(sql.with_placeholders(text), parameters).fetchall()

    async def fetch_async(text: str, parameters: dict[str, object]) -> list[Any]:
        async with psycopg.AsyncCursor(connection, row_factory=tuple_row) as cursor:
            await cursor.execute(sql.with_placeholders(text), parameters)
            return await cursor.fetchall()

    if isinstance(connection, psycopg.AsyncConnection):
        return lambda text, parameters: list(_awaited(fetch_async(text, parameters)))
    return fetch


def _sqlalchemy(connection: Any) -> Fetch:
    import sqlalchemy

    def fetch(text: str, parameters: dict[str, object]) -> list[Any]:
        result = connection.execute(sqlalchemy.text(text), parameters)
        result = _awaited(result) if asyncio.iscoroutine(result) else result
        rows = result if result.returns_rows else ()
        return [tuple(bytes(v) if isinstance(v, memoryview) else v for v in row) for row in rows]

    return fetch


def _awaited(coroutine: Coroutine[Any, Any, Any]) -> Any:
    if (loop := calling_loop.get()) is None:
        coroutine.close()
        raise ArgumentError("With an async connection, await app.aio.dispatch or app.aio.signal.")
    return asyncio.run_coroutine_threadsafe(coroutine, loop).result()
