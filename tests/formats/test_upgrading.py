"""A database of the first release is upgraded once, by whoever first has a reason to."""

import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from reins import DatabaseError, Reins, Worker
from reins.application.reins import runtime_of
from reins.infrastructure.database import migrations
from reins.infrastructure.maintenance import verifying
from reins.interfaces.cli import main
from support.databases import scratch_database
from support.sql import execute
from support.waiting import eventually

from . import kept

NEWEST = len(migrations.scripts("reins.infrastructure.postgres"))
_SCHEMA = {
    "sqlite": ["SELECT name, sql FROM sqlite_master"],
    "postgres": [
        """SELECT table_name, column_name, data_type, is_nullable, collation_name
        FROM information_schema.columns WHERE table_schema = 'public'""",
        "SELECT indexname, indexdef FROM pg_indexes WHERE schemaname = 'public'",
        "SELECT proname, pg_get_functiondef(oid) FROM pg_proc WHERE proname LIKE 'reins%'",
    ],
}
_VIEWS = {"reins_snapshots", "reins_turns", "reins_paused_queues", "reins_tally_position"}
_ROUTINES = "commit apply step dispatch claim take load lock_tallies tally correct repair purge"
_FENCE = {
    "sqlite": {
        *(*_VIEWS, "reins_refusal"),
        *("reins_refuse_counts", "reins_refuse_purges", "reins_refuse_commands"),
    },
    "postgres": {
        *(*_VIEWS, "reins_refuse", "reins_refuse_routines"),
        *(f"reins_{name}" for name in _ROUTINES.split()),
    },
}
_DYING = """
import os, signal, sqlite3, sys
from reins import Reins

url, *last_words = sys.argv[1:]
connect = sqlite3.connect
for words in last_words:
    if not (child := os.fork()):
        def doomed(*arguments, **options):
            connection = connect(*arguments, **options)
            connection.execute("PRAGMA cache_size = 1")  # So that its changes reach the disk.
            connection.set_trace_callback(
                lambda text: words in text and os.kill(os.getpid(), signal.SIGKILL)
            )
            return connection

        sqlite3.connect = doomed
        Reins(url).find_run("any")
        os._exit(0)
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
"""
_END_THE_WAITING = """SELECT pg_terminate_backend(pid) FROM pg_stat_activity
WHERE datname = current_database() AND wait_event = 'transactionid'"""
_PUBLISH = "CREATE PUBLICATION everything FOR ALL TABLES"


@pytest.fixture
def old(url):
    kept.FIRST.restore(url)
    return url


@pytest.fixture
def own_url(postgres_server_url):
    """A publication would outlast the emptying of the database that tests share."""
    with scratch_database(postgres_server_url) as url:
        yield url


def stored_format(url):
    return execute(url, "SELECT version FROM reins_format")


def schema(url):
    with Reins(url) as opened:
        opened.find_run("any")
    return {row for query in _SCHEMA[kept.store_of(url)] for row in execute(url, query)}


def command(*arguments):
    with pytest.raises(SystemExit) as ending:
        main([*arguments])
    return ending.value.code


def require_an_upgrade_from_the_start(url):
    assert stored_format(url) == [(1,)]
    with Reins(url) as app:
        saved = kept.FIRST.saved_facts(url)
        assert {run_id: kept.facts(app.workflow_status(run_id)) for run_id in saved} == saved
        assert verifying.verify(runtime_of(app).store) == []
    assert stored_format(url) == [(NEWEST,)]


def run_at_a_limited_rate(url):
    with Reins(url) as app:
        limited = app.step(lambda item: item, name="limited", rate_limit=(100, 60))
        flow = app.workflow("limited").for_each("items", limited, result_key="out")
        run_id = flow.dispatch({"items": [1, 2, 3]})
        Worker(app).run_until_idle()
        return app.result(run_id, 0)["out"]


def test_both_databases_have_the_same_formats():
    assert len(migrations.scripts("reins.infrastructure.sqlite")) == NEWEST


def test_every_table_has_a_primary_key_so_that_all_can_be_published(own_url):
    execute(own_url, _PUBLISH)

    assert run_at_a_limited_rate(own_url) == [1, 2, 3]
    has_key = """SELECT tablename, EXISTS (
        SELECT FROM pg_index WHERE indrelid = CAST(tablename AS regclass) AND indisprimary
    ) FROM pg_publication_tables"""
    tables = dict(execute(own_url, has_key))
    assert tables == dict.fromkeys([*tables, "reins_format", "reins_permits"], True)


def test_a_published_database_is_upgraded_and_keeps_its_rate_limits(own_url):
    kept.FIRST.restore(own_url)
    alike = "('m', 9e9, 1), ('m', 9e9, 2), ('m', 8e9, 1)"
    execute(own_url, f"INSERT INTO reins_permits VALUES {alike}")
    execute(own_url, _PUBLISH)

    assert run_at_a_limited_rate(own_url) == [1, 2, 3]
    permits = "SELECT expires_at, count FROM reins_permits WHERE meter = 'm' ORDER BY 1"
    assert execute(own_url, permits) == [(8e9, 1), (9e9, 3)]


def test_many_may_open_an_old_database_at_once(old):
    together = threading.Barrier(6)

    def find(_):
        with Reins(old) as app:
            together.wait()
            return app.find_run("whole")

    with ThreadPoolExecutor(together.parties) as pool:
        (run_id,) = set(pool.map(find, range(together.parties)))

    assert run_id is not None
    assert stored_format(old) == [(NEWEST,)]


def test_a_migration_whose_process_is_killed_can_be_run_again(sqlite_url):
    kept.FIRST.restore(sqlite_url)
    points = ["RENAME TO reins_queue_pauses", "TABLE reins_sessions", "VIEW reins_turns", "COMMIT"]

    endings = subprocess.check_output([sys.executable, "-c", _DYING, sqlite_url, *points])

    assert [*map(int, endings.split())] == [-signal.SIGKILL] * len(points)
    require_an_upgrade_from_the_start(sqlite_url)


def test_a_migration_whose_session_is_ended_can_be_run_again(postgres_url):
    kept.FIRST.restore(postgres_url)
    for made_by_it in (
        "TABLE reins_charges ()",
        "TABLE reins_rotations ()",
        "PROCEDURE reins_try_purge(jsonb, INOUT boolean) LANGUAGE sql AS 'SELECT true'",
    ):
        with ThreadPoolExecutor(1) as pool, psycopg.connect(postgres_url) as obstacle:
            obstacle.execute(f"CREATE {made_by_it}")
            upgrading = pool.submit(schema, postgres_url)
            eventually(lambda: execute(postgres_url, _END_THE_WAITING), 60)
            assert isinstance(upgrading.exception(), DatabaseError)
            obstacle.rollback()

    require_an_upgrade_from_the_start(postgres_url)


def test_a_command_upgrades_only_in_order_to_write(old, tmp_path, monkeypatch, capsys):
    (tmp_path / "next_release.py").write_text("from reins import Reins\napp = Reins()\n")
    monkeypatch.syspath_prepend(tmp_path)
    events = execute(old, "SELECT count(*) FROM reins_events")

    assert command("--db", old, "verify") == 0
    assert command("--db", old, "budget", "list") == 0
    assert command("--db", old, "check", "next_release:app") == 1
    assert "would strand" in capsys.readouterr().err
    assert stored_format(old) == [(1,)]
    assert execute(old, "SELECT count(*) FROM reins_events") == events

    assert command("--db", old, "queue", "pause", "mail") == 0
    assert stored_format(old) == [(NEWEST,)]


def test_an_upgraded_database_has_the_schema_of_a_new_one_and_a_fence(old, request, tmp_path):
    """If this fails, a table or a routine was changed with no migration."""
    if old.startswith("sqlite"):
        new = schema(f"sqlite:///{tmp_path}/new.db")
    else:
        new = schema(request.getfixturevalue("own_url"))

    upgraded = schema(old)

    assert new <= upgraded
    assert {row[0] for row in upgraded - new} == _FENCE[kept.store_of(old)]
