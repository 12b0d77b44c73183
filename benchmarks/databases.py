"""An empty, fully durable store for each trial, and the floor: one bare insert and commit."""

import json
import sqlite3
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

import psycopg

from .task import STATE

FLOOR_COMMITS = 1000


@contextmanager
def scratch_sqlite() -> Iterator[str]:
    with tempfile.TemporaryDirectory(prefix="reins-bench-") as folder:
        with closing(sqlite3.connect(f"{folder}/bench.db")) as database:
            database.execute("PRAGMA journal_mode=WAL")  # DBOS is slower in its default mode.
        yield f"sqlite:///{folder}/bench.db"


def durability_gaps(postgres_url: str) -> list[str]:
    """The server's settings that trade durability for speed."""
    with closing(_connect(postgres_url)) as database:
        return [
            setting
            for setting in ("fsync", "synchronous_commit", "full_page_writes")
            if database.execute(f"SHOW {setting}").fetchone()[0] == "off"
        ]


def postgres_bytes(url: str) -> int:
    with closing(_connect(url)) as database:
        return database.execute("SELECT pg_database_size(current_database())").fetchone()[0]


def database_bytes(url: str) -> int:
    if not url.startswith("sqlite"):
        return postgres_bytes(url)
    with closing(_connect(url)) as database:
        size = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        return database.execute(size).fetchone()[0]


def analyse(url: str) -> None:
    """As autovacuum does within a minute of a bulk load."""
    with closing(_connect(url)) as database:
        database.execute("ANALYZE")


def stored_event_bytes(url: str) -> int:
    sizes = "SELECT state FROM reins_events UNION ALL SELECT state FROM reins_stream_snapshots"
    with closing(_connect(url)) as database:
        return database.execute(f"SELECT sum(length(state)) FROM ({sizes}) rows").fetchone()[0]


def commit_floor_ms(url: str) -> float:
    key, mark = ("INTEGER", "?") if url.startswith("sqlite") else ("BIGSERIAL", "%s")
    insert, row = f"INSERT INTO floor (body) VALUES ({mark})", (json.dumps(STATE),)
    with closing(_connect(url)) as database:
        database.execute(f"CREATE TABLE floor (id {key} PRIMARY KEY, body TEXT)")
        began = time.perf_counter()
        for _ in range(FLOOR_COMMITS):
            database.execute(insert, row)
        return (time.perf_counter() - began) / FLOOR_COMMITS * 1000


def _connect(url: str) -> Any:
    """Open a connection on which every statement is its own durable transaction."""
    if not url.startswith("sqlite"):
        return psycopg.connect(url, autocommit=True)
    database = sqlite3.connect(url.removeprefix("sqlite:///"), isolation_level=None)
    database.execute("PRAGMA synchronous=FULL")
    return database
