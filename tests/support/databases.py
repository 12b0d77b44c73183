"""Empty databases on a running PostgreSQL server."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import urlsplit

import psycopg

from .waiting import eventually

_EVICT = """
SELECT pg_terminate_backend(pid) FROM pg_stat_activity
WHERE datname = %s AND backend_type = 'client backend'
"""
# Any change to the schema gives some row of the catalog another `xmin`.
_FINGERPRINT = """
SELECT count(*), sum(CAST(CAST(xmin AS text) AS bigint) + pages) FROM (
    SELECT xmin, relpages AS pages FROM pg_class WHERE oid >= 16384
    UNION ALL SELECT xmin, 0 FROM pg_proc WHERE oid >= 16384
    UNION ALL SELECT xmin, 0 FROM pg_attribute WHERE attrelid >= 16384
    UNION ALL SELECT xmin, 0 FROM pg_trigger
    UNION ALL SELECT xmin, 0 FROM pg_namespace
    UNION ALL SELECT xmin, 0 FROM pg_publication
) objects
"""
_CLEARING = """
SELECT 'DELETE FROM ' || tablename FROM pg_tables WHERE schemaname = 'public'
UNION ALL SELECT format('SELECT setval(%L, 1, false)', sequencename) FROM pg_sequences
UNION ALL SELECT format('INSERT INTO reins_format (version) VALUES (%s)', version) FROM reins_format
"""


@contextmanager
def scratch_database(server_url: str, options: str = "") -> Iterator[str]:
    """Yield the URL of a new database, and drop it afterwards even if it is still in use."""
    name = _new_name()
    _execute(server_url, f"CREATE DATABASE {name} TEMPLATE template0 {options}")
    try:
        yield _with_database(server_url, name)
    finally:
        _drop(server_url, name)


class ReusedDatabase:
    """One database for a row of tests: emptying it costs a quarter of making another."""

    def __init__(self, server_url: str) -> None:
        self._server_url = server_url
        self._name = _new_name()
        _execute(server_url, f"CREATE DATABASE {self._name} TEMPLATE template0")

    def emptied(self) -> str:
        _execute(url := self._renamed(), "DROP SCHEMA public CASCADE; CREATE SCHEMA public")
        return url

    def close(self) -> None:
        _drop(self._server_url, self._name)

    def _renamed(self) -> str:
        """Its URL, under a new name that nothing left over from an earlier test can reach."""
        name = _new_name()
        with psycopg.connect(self._server_url, autocommit=True) as server:
            _evict(server, self._name)
            server.execute(f"ALTER DATABASE {self._name} RENAME TO {name}")
            self._name = name
            server.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS true")
            server.execute(f"ALTER DATABASE {name} RESET ALL")
        return _with_database(self._server_url, name)


class ReusedTables(ReusedDatabase):
    """It keeps the tables of Reins, unless a test alters them. Making them is most of a test."""

    _fingerprint: object = None
    _clearing = ""

    def emptied(self) -> str:
        with psycopg.connect(url := self._renamed(), autocommit=True) as connection:
            if connection.execute(_FINGERPRINT).fetchone() == self._fingerprint:
                connection.execute(self._clearing)
                return url
        make_tables(url := super().emptied())
        with psycopg.connect(url, autocommit=True) as connection:
            self._fingerprint = connection.execute(_FINGERPRINT).fetchone()
            self._clearing = ";".join(text for (text,) in connection.execute(_CLEARING))
        return url


def slow_the_flush(url: str) -> None:
    """Give this database's new sessions the 2 ms flush of a cloud disk or a distant standby."""
    name = urlsplit(url).path.removeprefix("/")
    _execute(url, f"ALTER DATABASE {name} SET commit_delay = 2000")
    _execute(url, f"ALTER DATABASE {name} SET commit_siblings = 0")


def with_port(url: str, port: int) -> str:
    """The same database, reached through whatever listens on `port`."""
    return url.replace(f":{urlsplit(url).port}/", f":{port}/")


def _evict(server: psycopg.Connection, name: str) -> None:
    server.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
    # A renaming or a drop would wait for them too, but in steps of a tenth of a second.
    eventually(lambda: not server.execute(_EVICT, [name]).fetchall(), interval=0.002)


def _drop(server_url: str, name: str) -> None:
    """PostgreSQL 12 has no `WITH (FORCE)`."""
    with psycopg.connect(server_url, autocommit=True) as server:
        _evict(server, name)
        server.execute(f"DROP DATABASE {name}")


def make_tables(url: str) -> None:
    from reins import Reins

    with Reins(url) as app:
        app.count_workflows()


def _new_name() -> str:
    return f"reins_scratch_{uuid.uuid4().hex}"


def _execute(url: str, statement: str) -> None:
    # No connection is kept in between, where a test that forks would inherit it.
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(statement)


def _with_database(url: str, name: str) -> str:
    parts = urlsplit(url)
    # A dbname parameter would win over the path, and point the test at the server's own database.
    query = "&".join(pair for pair in parts.query.split("&") if not pair.startswith("dbname="))
    return f"{parts.scheme}://{parts.netloc}/{name}" + (f"?{query}" if query else "")
