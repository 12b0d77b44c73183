"""Looking at a database, or tampering with it, behind the back of Reins."""

import sqlite3
from contextlib import closing
from typing import Any

import psycopg


def connect(url: str) -> Any:
    """A user's own connection, on which each statement commits."""
    if url.startswith("sqlite:///"):
        return sqlite3.connect(url.removeprefix("sqlite:///"), timeout=60, isolation_level=None)
    return psycopg.connect(url, autocommit=True)


def execute(url: str, statement: str) -> list[Any]:
    """Commit one statement on either store, and return its rows."""
    with closing(connect(url)) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else []
