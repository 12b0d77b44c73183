"""An empty database on each of the two stores, and shorthands for running workflows on it."""

import gc
import os
import shutil
import threading
import uuid
import warnings
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from support.databases import ReusedDatabase, ReusedTables, make_tables
from support.memory_disk import keep_temporary_files_in_memory
from support.postgres_binaries import find_postgres_binaries
from support.postgres_server import PostgresServer, throwaway_postgres

if TYPE_CHECKING:
    from reins import Reins

NO_POSTGRES = "PostgreSQL's server programs (initdb, pg_ctl) were not found"
SLOW_FIXTURES = {"own_postgres", "browser", "disk", "fuzz", "wheel"}
"""`disk` is the simulator's."""

_EARLIER_THREADS = pytest.StashKey[set[threading.Thread]]()


def pytest_configure() -> None:
    # It may name a database that matters, and subprocesses would inherit it too.
    os.environ.pop("REINS_DATABASE_URL", None)
    keep_temporary_files_in_memory()
    gc.disable()  # What is imported stays, and collecting meanwhile takes seconds.


def pytest_itemcollected(item: pytest.Function) -> None:
    if SLOW_FIXTURES.intersection(item.fixturenames):
        item.add_marker(pytest.mark.slow)


def pytest_collection_finish() -> None:
    gc.freeze()  # Or every full collection goes through all the modules and tests again.
    gc.set_threshold(20_000)
    gc.enable()


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item: pytest.Function) -> None:
    """What an earlier test left behind must not be heard by this one: its garbage, or a thread."""
    item.stash[_EARLIER_THREADS] = {*threading.enumerate()} - {threading.current_thread()}
    if "caplog" in item.fixturenames or item.get_closest_marker("filterwarnings"):
        with warnings.catch_warnings(action="ignore"):
            gc.collect()
        gc.freeze()


def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter) -> None:
    skips = terminalreporter.stats.get("skipped", [])
    count = sum(NO_POSTGRES in str(report.longrepr) for report in skips)
    if not count:
        return
    if os.environ.get("REINS_TEST_POSTGRES_URL"):
        message = f"{count} tests that stop a PostgreSQL server were SKIPPED. Install PostgreSQL."
    else:
        message = (
            f"The PostgreSQL half was SKIPPED ({count} tests). "
            "Install PostgreSQL, or set REINS_TEST_POSTGRES_URL."
        )
    terminalreporter.write_line(message, yellow=True, bold=True)


@pytest.fixture
def caplog(caplog: pytest.LogCaptureFixture, request: pytest.FixtureRequest) -> Iterator:
    earlier = request.node.stash[_EARLIER_THREADS]
    with caplog.filtering(lambda _: threading.current_thread() not in earlier):
        yield caplog


@pytest.fixture(scope="session")
def postgres_binaries() -> Path:
    binaries = find_postgres_binaries()
    if binaries is None:
        if os.environ.get("REINS_TEST_REQUIRE_POSTGRES"):
            pytest.fail(f"{NO_POSTGRES}, and this run allows no skip.", pytrace=False)
        pytest.skip(NO_POSTGRES)
    return binaries


@pytest.fixture(scope="session")
def loopback_postgres(postgres_binaries: Path) -> Iterator[PostgresServer]:
    """For tests that stand between Reins and the server. A given one may want TLS, or be remote."""
    with throwaway_postgres(postgres_binaries, durable=False) as server:
        yield server


@pytest.fixture(scope="session")
def postgres_server_url(request: pytest.FixtureRequest) -> str:
    """The server that this process's tests share, and must therefore leave running."""
    given = os.environ.get("REINS_TEST_POSTGRES_URL")
    return given or request.getfixturevalue("loopback_postgres").url


@pytest.fixture
def own_postgres(postgres_binaries: Path) -> Iterator[PostgresServer]:
    """A private, durable server that the test may stop, crash and start again."""
    with throwaway_postgres(postgres_binaries) as server:
        yield server


@pytest.fixture(scope="session")
def reused_database(postgres_server_url: str) -> Iterator[ReusedDatabase]:
    with closing(ReusedDatabase(postgres_server_url)) as database:
        yield database


@pytest.fixture(scope="session")
def reused_tables(postgres_server_url: str) -> Iterator[ReusedDatabase]:
    with closing(ReusedTables(postgres_server_url)) as database:
        yield database


@pytest.fixture(scope="session")
def sqlite_tables(tmp_path_factory: pytest.TempPathFactory) -> Path:
    path = tmp_path_factory.mktemp("tables") / "reins.db"
    make_tables(f"sqlite:///{path}")
    return path


@pytest.fixture
def postgres_url(request: pytest.FixtureRequest) -> str:
    """A test that opens the database by itself, with no `app`, finds it without tables."""
    name = "reused_tables" if "app" in request.fixturenames else "reused_database"
    return request.getfixturevalue(name).emptied()


@pytest.fixture
def sqlite_url(request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory) -> str:
    """The same."""
    # Numbering a folder lists all those before it.
    path = tmp_path_factory.mktemp(uuid.uuid4().hex, numbered=False) / "reins.db"
    if "app" in request.fixturenames:
        shutil.copy(request.getfixturevalue("sqlite_tables"), path)
    return f"sqlite:///{path}"


@pytest.fixture(params=["sqlite", "postgres"])
def url(request: pytest.FixtureRequest) -> str:
    return request.getfixturevalue(f"{request.param}_url")


@pytest.fixture
def app(url: str) -> Iterator["Reins"]:
    # Imported here, so that the packaging tests can still report on a package that is broken.
    from reins import Reins

    with Reins(url) as app:
        yield app


@pytest.fixture
def sandbox(app, url):
    """Each of its calls works with a new worker, so each is a restart with a cold cache."""
    from reins.testing import Sandbox

    with Sandbox(app, url) as sandbox:
        yield sandbox


@pytest.fixture
def offline(tmp_path):
    """An app for the rules that are judged before any database is opened."""
    from reins import Reins

    yield Reins(f"sqlite:///{tmp_path}/unused.db")
    assert not list(tmp_path.glob("unused.db*"))


@pytest.fixture
def settle(app):
    """Run all that is due, and return a run's status, which its events must also give."""
    from reins import Worker

    def settle(run_id):
        Worker(app).run_until_idle()
        status = app.workflow_status(run_id)
        assert app.replay(run_id) == status
        return status

    return settle


@pytest.fixture
def run(settle):
    return lambda workflow, state=None: settle(workflow.dispatch(state))


@pytest.fixture
def types(app):
    return lambda run_id: [event.type for event in app.history(run_id)]


@pytest.fixture
def calls():
    """What the test's handlers note of their calls, in order."""
    return []


@pytest.fixture
def noop(app, calls):
    """A handler that notes the name of its step."""

    @app.step
    def noop(ctx):
        calls.append(ctx.step)

    return noop
