"""The steps of docs/how-to/back-up-and-restore.md, taken under a running worker."""

import subprocess
from contextlib import ExitStack

import pytest

from reins import Worker
from support.databases import scratch_database
from support.processes import Deployment
from support.sql import execute

SOURCE = """
    @app.step
    def first():
        note("first")

    @app.step
    def held(ctx):
        note(ctx.key)
        note("held")
        wait_at("held")

    flow = app.workflow("w").charge_to("acme").then(first).then(held).wait_for_signal("go", "mail")
"""


@pytest.fixture(params=["sqlite", "postgres"])
def store(request, tmp_path):
    """A URL, and a function that backs it up and returns the URL of the restored copy."""
    if request.param == "sqlite":
        url, backup = f"sqlite:///{tmp_path}/reins.db", tmp_path / "backup.db"
        yield url, lambda: execute(url, f"VACUUM INTO '{backup}'") or f"sqlite:///{backup}"
        return
    binaries, server = map(request.getfixturevalue, ("postgres_binaries", "loopback_postgres"))
    with ExitStack() as stack:
        url, restored = (stack.enter_context(scratch_database(server.url)) for _ in range(2))

        def copy():
            dump = tmp_path / "reins.dump"
            for program, *arguments in (
                ("pg_dump", "--format=custom", f"--file={dump}", url),
                ("pg_restore", "--no-owner", "--single-transaction", f"--dbname={restored}", dump),
            ):
                subprocess.run([binaries / program, *arguments], check=True)
            return restored

        yield url, copy


def test_a_restored_backup_goes_on_from_the_moment_it_was_taken(tmp_path, store):
    url, copy = store
    with Deployment(tmp_path, url, SOURCE) as live:
        live.app.set_shared_budget("acme", 10)
        run_id = live.module.flow.dispatch(idempotency_key="kept")
        live.app.signal(run_id, "go", "early")
        live.worker(lease_seconds=1)
        live.noted("held")
        restored_url = copy()
        live.open("held")
        live.app.result(run_id, 60)
        live.module.flow.dispatch(idempotency_key="too late")
        live.noted("held", times=2)

    with Deployment(tmp_path, restored_url, SOURCE, "restored") as restored:
        restored.start("-m", "reins.interfaces.cli", "--db", restored_url, "verify").finish()
        app = restored.app
        assert (app.find_run("kept"), app.find_run("too late")) == (run_id, None)
        with Worker(app):
            assert app.result(run_id, 60) == {"mail": "early"}
        assert app.shared_budget("acme").cost_units == 2
        positions = [event.position for event in app.events()]
        assert positions == sorted(set(positions))

    notes = [text for _, text in restored.notes()]
    assert notes.count("first") == 2  # Once for each run: the restored one did not repeat it.
    assert notes.count(notes[1]) == 2  # The step that was in flight ran again, under its key.
