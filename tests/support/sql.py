"""Looking at a database, or tampering with it, behind the back of Reins."""

import sqlite3
import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

import psycopg

USE_OF_ALL_TABLES = "SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA public"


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


def with_settings(url, **settings):
    options = "%20".join(f"-c{name}%3D{value}" for name, value in settings.items())
    return f"{url}{'&' if '?' in url else '?'}options={options}"


@contextmanager
def role_with(url: str, rights: str) -> Iterator[str]:
    name = f"reins_{uuid.uuid4().hex}"
    execute(url, f"CREATE ROLE {name}; GRANT USAGE ON SCHEMA public TO {name}")
    try:
        execute(url, f"GRANT {rights} TO {name}")
        yield name
    finally:
        execute(url, f"DROP OWNED BY {name}; DROP ROLE {name}")
