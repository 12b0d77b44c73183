"""Looking at a database, or tampering with it, behind the back of Reins."""

import sqlite3
from contextlib import closing
from typing import Any

import psycopg


def execute(url: str, statement: str) -> list[Any]:
    """Commit one statement on either store, and return its rows."""
    if url.startswith("sqlite:///"):
        path = url.removeprefix("sqlite:///")
        with closing(sqlite3.connect(path, timeout=60, isolation_level=None)) as connection:
            return connection.execute(statement).fetchall()
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else []
