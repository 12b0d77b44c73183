"""Where the kept files are, and how the databases among them are written and opened."""

import gzip
import hashlib
import json
import re
import sqlite3
import subprocess
from contextlib import closing
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

import psycopg

SURFACE = Path(__file__).with_name("surface.txt")

_OF_A_CHARGE = (
    *("id", "run_id", "step", "kind", "cost_units", "corrects", "estimated"),
    *("labels", "quantities", "tenant", "shared_budgets"),
)
_NOT_FOR_EVERY_SERVER = re.compile(r"^(\\\w+ \w+|SET transaction_timeout = 0;)$", re.MULTILINE)


class Release(NamedTuple):
    """What one release has stored."""

    folder: Path

    def write(self, name, data):
        self.folder.mkdir(exist_ok=True)
        packed = gzip.compress(data, mtime=0) if name.endswith(".gz") else data
        (self.folder / name).write_bytes(packed)

    def read(self, name):
        data = (self.folder / name).read_bytes()
        return gzip.decompress(data) if name.endswith(".gz") else data

    def read_json(self, name):
        return json.loads(self.read(name))

    def saved_facts(self, url):
        """What that release read from its database on this store."""
        return self.read_json(f"{store_of(url)}.json")

    def save_sqlite(self, name, url):
        path = Path(url.removeprefix("sqlite:///"))
        with closing(sqlite3.connect(path, isolation_level=None)) as connection:
            connection.execute("VACUUM")
            connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        self.write(name, path.read_bytes())

    def save_postgres(self, name, url, binaries):
        options = ("--rows-per-insert=100", "--no-owner", "--no-privileges")
        dump = subprocess.check_output([binaries / "pg_dump", *options, url], encoding="utf-8")
        self.write(name, _NOT_FOR_EVERY_SERVER.sub("", dump).encode())

    def restore(self, url, name=None):
        if store_of(url) == "sqlite":
            Path(url.removeprefix("sqlite:///")).write_bytes(self.read(name or "sqlite.db.gz"))
            return
        with psycopg.connect(url) as connection:
            if connection.execute("SELECT to_regclass('reins_format')").fetchone()[0]:
                connection.execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
            connection.execute(self.read(name or "postgres.sql.gz"))


FIRST = Release(Path(__file__).with_name("release_0_1"))
SECOND = Release(Path(__file__).with_name("release_0_2"))


def store_of(url):
    return "sqlite" if url.startswith("sqlite") else "postgres"


def script_digests():
    """Of all that has made and upgraded the tables so far."""
    root, names = files("reins.infrastructure"), ["database/views.sql"]
    for store in ("postgres", "sqlite"):
        scripts = root.joinpath(store, "migrations").iterdir()
        names += [*(f"{store}/migrations/{file.name}" for file in scripts), f"{store}/fence.sql"]
    return {
        n: hashlib.sha256(root.joinpath(n).read_bytes()).hexdigest()[:16] for n in sorted(names)
    }


def readings(app, run_ids):
    """The runs, and the books."""
    charges = [
        [charge.at.isoformat(), *(getattr(charge, name) for name in _OF_A_CHARGE)]
        for charge in app.charges()
    ]
    sums = app.usage(["shared_budget", "tenant", "workflow", "step", "day", "label:model"])
    return {
        "runs": {run_id: facts(app.workflow_status(run_id)) for run_id in run_ids},
        "charges": charges,
        "usage": [([*map(str, row.keys)], row.cost_units, row.quantities) for row in sums],
        "budgets": [
            (budget.name, budget.max_cost_units, budget.topped_up, budget.warn_at, budget.template)
            + (() if budget.per else (budget.cost_units, budget.in_flight))
            for budget in app.list_shared_budgets()
        ],
    }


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
