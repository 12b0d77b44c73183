"""An ordinary platform, database or role works, or is refused with its cause."""

import sqlite3
import sys
from contextlib import closing

import psycopg
import pytest
from formats import kept

from reins import ArgumentError, DatabaseError, Reins, ReinsError, Worker
from reins.application.reins import runtime_of
from reins.infrastructure.database import platforms
from reins.infrastructure.maintenance import verifying
from reins.infrastructure.postgres.routine_calls import RoutineCall
from support.databases import scratch_database
from support.sql import USE_OF_ALL_TABLES, execute, role_with, with_settings


def work(url):
    """Returns the ids of all the runs that are there afterwards."""
    with Reins(url) as app:
        app.set_shared_budget("Iş", 100, per="day")
        step = app.step(lambda: {"città": "Zürich"}, name="step", cost_units=2)
        flow = app.workflow("Çalış").charge_to("Iş").then(step)
        run_id = flow.dispatch(tags={"ı": "é"})
        Worker(app).run_until_idle()
        (run,) = app.list_workflows(tags={"ı": "é"}, limit=1)
        assert (run.id, run.updated_at) == (run_id, app.workflow_status(run_id).updated_at)
        assert app.result(run_id, 0) == {"città": "Zürich"}
        assert verifying.verify(runtime_of(app).store) == []
        return {run.id for run in app.list_workflows()}


def reads_but_cannot_write(url, cause):
    with Reins(url) as app:
        assert app.workflow_status(app.find_run("whole")).status == "completed"
        with pytest.raises(DatabaseError, match=cause):
            app.pause_queue("mail")
        assert app.find_run("whole")
        assert 0 < sum(charge.cost_units for charge in app.charges()) < app.usage()[0].cost_units


@pytest.fixture
def role(postgres_url):
    """One that may use the tables, whenever they are made, and may make none."""
    with role_with(postgres_url, USE_OF_ALL_TABLES) as name:
        rights = f"GRANT SELECT, INSERT, UPDATE, DELETE ON TABLES TO {name}"
        execute(postgres_url, f"ALTER DEFAULT PRIVILEGES IN SCHEMA public {rights}")
        yield name


@pytest.fixture
def second_schema(postgres_url):
    execute(postgres_url, "CREATE SCHEMA jobs")
    yield
    execute(postgres_url, "DROP SCHEMA jobs CASCADE")


def test_windows_is_refused(sqlite_url, monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    with pytest.raises(ReinsError, match=r"not run on Windows.*WSL"):
        Reins(sqlite_url)


def test_an_old_sqlite_is_refused_before_a_file_is_made(offline, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))
    with pytest.raises(DatabaseError, match=r"needs SQLite 3\.35 or newer.*3\.34\.1"):
        offline.find_run("k")


def test_an_old_postgresql_is_refused(postgres_url, monkeypatch):
    monkeypatch.setattr(psycopg.ConnectionInfo, "server_version", 110022)
    with pytest.raises(DatabaseError, match=r"needs PostgreSQL 12 or newer.*PostgreSQL 11\."):
        work(postgres_url)


@pytest.fixture(params=["UTF-16le", "LATIN1", "SQL_ASCII"])
def not_utf8(request, sqlite_url):
    if request.param == "UTF-16le":
        with closing(sqlite3.connect(sqlite_url.removeprefix("sqlite:///"))) as connection:
            connection.executescript("PRAGMA encoding = 'UTF-16le'; CREATE TABLE own (a)")
        yield sqlite_url, request.param
        return
    server = request.getfixturevalue("postgres_server_url")
    with scratch_database(server, f"ENCODING '{request.param}' LC_COLLATE 'C' LC_CTYPE 'C'") as url:
        yield url, request.param


def test_a_database_that_is_not_utf8_is_refused_unless_it_holds_runs(not_utf8, monkeypatch, caplog):
    url, encoding = not_utf8
    cause = f"has the encoding {encoding}, and Reins needs UTF-8"
    with pytest.raises(DatabaseError, match=cause):
        work(url)

    with monkeypatch.context() as unchecked, Reins(url) as app:
        unchecked.setattr(platforms, "require_utf8", lambda *_, **__: None)
        run_id = app.workflow("w").delay(0).dispatch({"name": "世界"})
    with Reins(url) as app:
        Worker(app).run_until_idle()
        assert app.result(run_id, 0) == {"name": "世界"}
    assert cause in caplog.text


def test_a_sessions_time_zone_and_styles_change_nothing(postgres_url):
    styles = {"DateStyle": "German", "bytea_output": "escape", "extra_float_digits": 0}

    assert len(work(with_settings(postgres_url, TimeZone="Pacific/Chatham", **styles))) == 1


@pytest.mark.usefixtures("second_schema")
def test_each_schema_has_runs_of_its_own(postgres_url):
    apart = with_settings(postgres_url, search_path="jobs")

    assert work(postgres_url).isdisjoint(work(apart))
    with (
        Reins(apart) as app,
        psycopg.connect(postgres_url) as connection,
        pytest.raises(ArgumentError, match="search_path"),
    ):
        app.dispatch("Çalış", connection=connection)
    with pytest.raises(DatabaseError, match="search_path must name a schema that exists"):
        work(with_settings(postgres_url, search_path="misspelt"))


@pytest.mark.usefixtures("second_schema")
def test_an_upgrade_stays_in_the_schema_that_has_the_tables(postgres_url):
    kept.FIRST.restore(postgres_url)
    with Reins(with_settings(postgres_url, search_path="jobs,public")) as app:
        app.pause_queue("mail")

    schemas = "SELECT DISTINCT CAST(pronamespace AS regnamespace) FROM pg_proc"
    assert execute(postgres_url, f"{schemas} WHERE proname LIKE 'reins%'") == [("public",)]


def test_a_role_without_create_works_once_the_owner_has_connected(postgres_url, role):
    limited = with_settings(postgres_url, role=role)
    with pytest.raises(DatabaseError, match=r"cannot make its tables.*Connect once as a role"):
        work(limited)

    assert work(postgres_url) < work(limited)


def test_a_role_that_cannot_upgrade_still_reads(postgres_url, role):
    kept.FIRST.restore(postgres_url)

    reads_but_cannot_write(with_settings(postgres_url, role=role), "cannot upgrade.*Connect once")


def test_a_read_only_copy_of_an_old_database_still_reads(url, monkeypatch):
    monkeypatch.setattr("reins.infrastructure.database.base._PATIENCE_SECONDS", 0)
    is_file = url.startswith("sqlite")
    kept.FIRST.restore(url)
    copy = f"{url}?mode=ro" if is_file else with_settings(url, default_transaction_read_only="on")

    reads_but_cannot_write(copy, "read-?only")


def test_the_server_accepts_every_statement(postgres_url):
    """Some are used only behind a pooler, or in other rare cases."""
    with Reins(postgres_url) as app, psycopg.connect(postgres_url, autocommit=True) as connection:
        app.count_workflows()
        statements = runtime_of(app).database.statements
        for name, text in statements.items():
            RoutineCall(connection, text, name.encode())

        prepared = connection.execute("SELECT name FROM pg_prepared_statements").fetchall()
        assert {name for (name,) in prepared} == statements.keys()
