"""Empty databases on a running PostgreSQL server."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import urlsplit

import psycopg


@contextmanager
def scratch_database(server_url: str) -> Iterator[str]:
    """Yield the URL of a new database, and drop it afterwards even if it is still in use."""
    name = f"reins_scratch_{uuid.uuid4().hex}"
    _execute(server_url, f"CREATE DATABASE {name} TEMPLATE template0")
    try:
        yield _with_database(server_url, name)
    finally:
        _execute(server_url, f"DROP DATABASE IF EXISTS {name} WITH (FORCE)")


def with_port(url: str, port: int) -> str:
    """The same database, reached through whatever listens on `port`."""
    return url.replace(f":{urlsplit(url).port}/", f":{port}/")


def _execute(url: str, statement: str) -> None:
    # No connection is kept in between, where a test that forks would inherit it.
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(statement)


def _with_database(url: str, name: str) -> str:
    parts = urlsplit(url)
    # A dbname parameter would win over the path, and point the test at the server's own database.
    query = "&".join(pair for pair in parts.query.split("&") if not pair.startswith("dbname="))
    return f"{parts.scheme}://{parts.netloc}/{name}" + (f"?{query}" if query else "")
