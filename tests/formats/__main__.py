"""PYTHONPATH=tests python -m formats surface | data [--overwrite]"""

import argparse
import json
import sys
import tempfile

from reins import Reins
from reins.domain.events import EVENT_TYPES
from support.postgres_binaries import find_postgres_binaries
from support.postgres_server import throwaway_postgres
from support.sql import execute

from . import kept, saved_runs
from .saved_app import KEY


def main():
    parser = argparse.ArgumentParser(prog="python -m formats")
    parser.add_argument("what", choices=("surface", "data"))
    parser.add_argument("--overwrite", action="store_true", help="replace the saved data")
    given = parser.parse_args()
    if given.what == "surface":
        from .surface import surface  # Late, as only this needs the extras.

        kept.SURFACE.write_text(surface(), encoding="utf-8")
    elif kept.FOLDER.exists() and not given.overwrite:
        sys.exit(
            f"{kept.FOLDER} exists. Once its release is out, it stands for users' databases, and "
            "is never made again: write a migration. Until then, pass --overwrite."
        )
    else:
        _save_data()


def _save_data():
    binaries = find_postgres_binaries() or sys.exit("This needs PostgreSQL's server programs.")
    with (
        tempfile.TemporaryDirectory() as folder,
        throwaway_postgres(binaries, durable=False) as server,
    ):
        plain, encrypted = (f"sqlite:///{folder}/{name}.db" for name in ("plain", "encrypted"))
        exports = saved_runs.make_runs(plain)
        saved_runs.make_runs(server.url)
        saved_runs.make_one_run(encrypted, KEY)

        kept.write("exports.json.gz", json.dumps(exports).encode())
        kept.save_sqlite("sqlite.db.gz", plain)
        kept.save_sqlite("encrypted.db.gz", encrypted)
        kept.save_postgres("postgres.sql.gz", server.url, binaries)
        for store, url in (("sqlite", plain), ("postgres", server.url)):
            _save_facts(store, url)
        topics = {topic for (topic,) in execute(plain, "SELECT topic FROM reins_events")}
    if missing := [kind.__name__ for kind in EVENT_TYPES if kind.TOPIC not in topics]:
        print(f"No saved run has these events: {', '.join(missing)}.")


def _save_facts(store, url):
    """Of the runs that had events. Those in the inbox get theirs when it is opened."""
    run_ids = execute(url, "SELECT CAST(id AS text) FROM reins_runs ORDER BY id")
    with Reins(url) as app:
        facts = {run_id: kept.facts(app.workflow_status(run_id)) for (run_id,) in run_ids}
    lines = [f"{json.dumps(run_id)}: {json.dumps(fact)}" for run_id, fact in facts.items()]
    kept.write(f"{store}.json", ("{\n" + ",\n".join(lines) + "\n}\n").encode())


main()
