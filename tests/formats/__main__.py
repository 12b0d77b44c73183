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
from .second_app import KEYS

_TOPICS = "SELECT DISTINCT topic FROM reins_events"


def main():
    parser = argparse.ArgumentParser(prog="python -m formats")
    parser.add_argument("what", choices=("surface", "data"))
    parser.add_argument("--overwrite", action="store_true", help="replace the saved data")
    given = parser.parse_args()
    if given.what == "surface":
        from .surface import surface  # Late, as only this needs the extras.

        kept.SURFACE.write_text(surface(), encoding="utf-8")
    elif kept.SECOND.folder.exists() and not given.overwrite:
        sys.exit(
            f"{kept.SECOND.folder} exists. Once its release is out, it stands for users' "
            "databases, and is never made again: write a migration. Until then, pass --overwrite."
        )
    else:
        _save_data(kept.SECOND)


def _save_data(release):
    binaries = find_postgres_binaries() or sys.exit("This needs PostgreSQL's server programs.")
    with (
        tempfile.TemporaryDirectory() as folder,
        throwaway_postgres(binaries, durable=False) as server,
    ):
        plain, encrypted, first = (f"sqlite:///{folder}/{name}.db" for name in "abc")
        for name, url in (("sqlite", plain), ("encrypted", encrypted), ("postgres", server.url)):
            exports, receipts = saved_runs.make_runs(url, is_encrypted=url == encrypted)
            with Reins(url, encryption_key=list(KEYS) if url == encrypted else None) as app:
                run_ids = execute(url, "SELECT CAST(id AS text) FROM reins_runs ORDER BY id")
                saved = {"receipts": receipts}
                if url == server.url:
                    release.save_postgres("postgres.sql.gz", url, binaries)
                else:
                    release.save_sqlite(f"{name}.db.gz", url)
                saved |= kept.readings(app, [run_id for (run_id,) in run_ids])
            release.write(f"{name}.json.gz", json.dumps(saved).encode())
            if url == plain:
                release.write("exports.json.gz", json.dumps(exports).encode())
        release.write("scripts.json", f"{json.dumps(kept.script_digests(), indent=2)}\n".encode())
        kept.FIRST.restore(first)
        topics = {topic for url in (plain, first) for (topic,) in execute(url, _TOPICS)}
    if missing := [kind.__name__ for kind in EVENT_TYPES if kind.TOPIC not in topics]:
        sys.exit(f"No saved run has these events: {', '.join(missing)}. Add to saved_runs.py.")


main()
