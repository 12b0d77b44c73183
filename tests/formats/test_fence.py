"""A process of the first release that is connected during the upgrade is stopped, and told why."""

import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psycopg
import pytest

from reins import DatabaseError, Reins
from reins.application.reins import runtime_of
from reins.infrastructure.maintenance import verifying
from reins.interfaces.cli.databases import connect
from support import sql
from support.sql import USE_OF_ALL_TABLES, execute, role_with
from support.waiting import eventually

from . import first_statements, kept

_WAITING = """SELECT count(*) FROM pg_stat_activity
WHERE datname = current_database() AND wait_event_type = 'Lock'"""
_STORED = ("reins_events", "reins_runs", "reins_inbox", "reins_meters", "reins_tallies")


def restored(url):
    """What the first release would send about one of its runs."""
    kept.FIRST.restore(url)
    saved = kept.FIRST.saved_facts(url)
    run_id = next(run_id for run_id, facts in saved.items() if facts["key"] == "values")
    return first_statements.statements(url, run_id, saved[run_id]["events"])


def connected(url):
    return closing(sql.connect(url))


def contents(url):
    queries = [f"SELECT count(*) FROM {table}" for table in _STORED]
    return [execute(url, query) for query in (*queries, "SELECT sum(due_at) FROM reins_work")]


def upgrade(url):
    with Reins(url) as app:
        runtime_of(app).database.check()


def require_refusal(call, *arguments):
    with pytest.raises((sqlite3.Error, psycopg.Error), match=first_statements.MESSAGE):
        call(*arguments)


def test_all_that_it_sends_afterwards_is_refused(url):
    statements = restored(url)
    with connected(url) as old:
        for purpose in ("load", "commit"):  # So that their plans are cached.
            old.execute(statements[purpose]).fetchall()
        upgrade(url)
        before = contents(url)

        for statement in statements.values():
            require_refusal(lambda text: old.execute(text).fetchall(), statement)

    assert contents(url) == before


def test_a_call_that_has_been_waiting_for_the_migration_is_refused(postgres_url):
    url, statements = postgres_url, restored(postgres_url)
    before = contents(url)

    def send(statement):
        with connected(url) as old:
            old.execute(statement)

    with ThreadPoolExecutor(len(statements) + 1) as pool, psycopg.connect(url) as obstacle:
        obstacle.execute("CREATE TABLE reins_rotations ()")  # The migration's last table.
        upgrading = pool.submit(upgrade, url)
        eventually(lambda: execute(url, f"{_WAITING} AND wait_event = 'transactionid'")[0][0], 60)
        calls = [pool.submit(send, statement) for statement in statements.values()]
        eventually(lambda: execute(url, _WAITING) == [(1 + len(calls),)], 60)
        obstacle.rollback()

    upgrading.result()
    for call in calls:
        require_refusal(call.result)
    assert contents(url) == before


def test_a_role_that_does_not_own_the_tables_is_told_the_same(postgres_url):
    statements = restored(postgres_url)
    with role_with(postgres_url, USE_OF_ALL_TABLES) as role, connected(postgres_url) as old:
        old.execute(f"SET ROLE {role}")
        upgrade(postgres_url)

        for statement in statements.values():
            require_refusal(old.execute, statement)
        assert old.execute("SELECT * FROM reins_paused_queues").fetchall() == [("held",)]


def test_an_open_transaction_puts_the_upgrade_off_with_a_reason(postgres_url):
    statements = restored(postgres_url)
    impatient = f"{postgres_url}{'&' if '?' in postgres_url else '?'}options=-clock_timeout%3D30"
    with psycopg.connect(postgres_url) as theirs:
        theirs.execute(statements["post"])

        with pytest.raises(DatabaseError, match=r"other transactions kept using them for 0\.03 s"):
            upgrade(impatient)

        assert execute(postgres_url, "SELECT version FROM reins_format") == [(1,)]


def test_a_reader_of_this_release_goes_on_when_another_process_upgrades(url):
    kept.FIRST.restore(url)
    run_id, facts = next(iter(kept.FIRST.saved_facts(url).items()))
    with connect(url) as reader, connect(url) as verifier:
        assert reader.workflow_status(run_id).event_version == facts["events"]
        assert verifying.verify(runtime_of(verifier).store) == []
        upgrade(url)

        assert reader.workflow_status(run_id).event_version == facts["events"]
        assert verifying.verify(runtime_of(verifier).store) == []


def test_users_can_still_alter_their_own_tables_in_the_same_file(sqlite_url):
    restored(sqlite_url)
    execute(sqlite_url, "CREATE VIEW faulty AS SELECT * FROM missing")
    upgrade(sqlite_url)
    execute(sqlite_url, "DROP VIEW faulty")
    execute(sqlite_url, "CREATE TABLE orders (id)")

    execute(sqlite_url, "ALTER TABLE orders RENAME TO sales")

    assert execute(sqlite_url, "SELECT * FROM sales") == []
