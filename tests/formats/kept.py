"""Where the kept files are, and how the databases among them are written and opened."""

import gzip
import json
import re
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import psycopg

SURFACE = Path(__file__).with_name("surface.txt")
FOLDER = Path(__file__).with_name("release_0_1")

_NOT_FOR_EVERY_SERVER = re.compile(r"^(\\\w+ \w+|SET transaction_timeout = 0;)$", re.MULTILINE)


def write(name, data):
    FOLDER.mkdir(exist_ok=True)
    (FOLDER / name).write_bytes(gzip.compress(data, mtime=0) if name.endswith(".gz") else data)


def read(name):
    data = (FOLDER / name).read_bytes()
    return gzip.decompress(data) if name.endswith(".gz") else data


def read_json(name):
    return json.loads(read(name))


def save_sqlite(name, url):
    path = Path(url.removeprefix("sqlite:///"))
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        connection.execute("VACUUM")
        connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    write(name, path.read_bytes())


def save_postgres(name, url, binaries):
    options = ("--rows-per-insert=100", "--no-owner", "--no-privileges")
    dump = subprocess.check_output([binaries / "pg_dump", *options, url], encoding="utf-8")
    write(name, _NOT_FOR_EVERY_SERVER.sub("", dump).encode())


def restore(name, url):
    if url.startswith("sqlite:///"):
        Path(url.removeprefix("sqlite:///")).write_bytes(read(name))
        return
    with psycopg.connect(url) as connection:
        if connection.execute("SELECT to_regclass('reins_format')").fetchone()[0]:
            connection.execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
        connection.execute(read(name))


def facts(status):
    """What no later release may read differently. Messages may be reworded."""
    return {
        "key": status.idempotency_key,
        "workflow": status.name,
        "definition_hash": status.definition_hash,
        "status": status.status.value,
        "step": status.current_step,
        "failure": status.failure and status.failure.kind,
        "events": status.event_version,
        "updated_at": status.updated_at.isoformat(),
        "budget": dict(status.budget),
    }
