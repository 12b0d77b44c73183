"""A service's own connection, through each library, behind one blocking interface."""

import asyncio
import inspect
import sqlite3

import aiosqlite
import psycopg
import sqlalchemy
from psycopg.rows import dict_row
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session

PATIENCE = 60
KINDS = ["driver", "connection", "session", "async driver", "async connection", "async session"]


def is_sqlite(url):
    return url.startswith("sqlite:///")


def as_dict(cursor, row):
    return {column[0]: value for column, value in zip(cursor.description, row, strict=True)}


def connect(url):
    """With rows as dicts, which Reins must neither trip over nor change."""
    if not is_sqlite(url):
        return psycopg.connect(url, row_factory=dict_row)
    connection = sqlite3.connect(url.removeprefix("sqlite:///"), timeout=PATIENCE)
    connection.row_factory = as_dict
    return connection


async def connect_async(url):
    if not is_sqlite(url):
        return await psycopg.AsyncConnection.connect(url, row_factory=dict_row)
    connection = await aiosqlite.connect(url.removeprefix("sqlite:///"), timeout=PATIENCE)
    connection.row_factory = as_dict
    return connection


def engine(url, *, is_async):
    driver = "psycopg" if not is_sqlite(url) else "aiosqlite" if is_async else "pysqlite"
    create = create_async_engine if is_async else sqlalchemy.create_engine
    return create(url.replace(":", f"+{driver}:", 1), poolclass=sqlalchemy.NullPool)


class Client:
    """Its commands join the transaction that is open on its connection."""

    def __init__(self, app, url, kind="driver"):
        is_async, library = kind.startswith("async"), kind.split()[-1]
        self._runner = asyncio.Runner()
        self._calls = app.aio if is_async else app
        self._text = str if library == "driver" else sqlalchemy.text
        if library == "driver":
            self.connection = self._done(connect_async(url) if is_async else connect(url))
        elif library == "connection":
            self.connection = self._done(engine(url, is_async=is_async).connect())
        else:
            session = AsyncSession if is_async else Session
            self.connection = session(engine(url, is_async=is_async))

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._done(self.connection.close())
        self._runner.close()

    def dispatch(self, *args, **options):
        return self._done(self._calls.dispatch(*args, connection=self.connection, **options))

    def signal(self, *args, **options):
        return self._done(self._calls.signal(*args, connection=self.connection, **options))

    def execute(self, text):
        return self._done(self.connection.execute(self._text(text)))

    def commit(self):
        self._done(self.connection.commit())

    def rollback(self):
        self._done(self.connection.rollback())

    def _done(self, result):
        async def awaited():
            return await result

        return self._runner.run(awaited()) if inspect.isawaitable(result) else result
