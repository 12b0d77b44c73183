"""A real Django project, in processes of its own, since a process has one set of settings."""

import json
import shutil
from pathlib import Path

import pytest
from django.db.backends.postgresql.features import DatabaseFeatures
from psycopg.conninfo import conninfo_to_dict

from reins import Reins
from support.processes import Process
from support.sql import execute
from support.waiting import eventually

PROJECT = Path(__file__).parent / "project"
NAMES = {"dbname": "NAME", "user": "USER", "password": "PASSWORD", "host": "HOST", "port": "PORT"}
PYTEST = ("-m", "pytest", "--disable-plugin-autoload", "-p", "pytest_django.plugin", "-q")
OTHER_SESSIONS = """
FROM pg_stat_activity WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()
    AND application_name <> 'reins'
"""


def entry_for(url, **options):
    if url.startswith("sqlite"):
        return {"ENGINE": "django.db.backends.sqlite3", "NAME": url.removeprefix("sqlite:///")}
    oldest = DatabaseFeatures.minimum_database_version[0]
    if int(execute(url, "SHOW server_version_num")[0][0]) < oldest * 10_000:
        pytest.skip(f"Django needs PostgreSQL {oldest} or newer")
    given = conninfo_to_dict(url)
    entry = {NAMES[name]: given.pop(name) for name in NAMES if name in given}
    return entry | {"ENGINE": "django.db.backends.postgresql", "OPTIONS": given | options}


@pytest.fixture
def python(tmp_path):
    """Starts Python in a copy of the project, with these `DATABASES`."""
    started, folder = [], shutil.copytree(PROJECT, tmp_path / "project")

    def python(*arguments, **databases):
        variables = {"DJANGO_SETTINGS_MODULE": "settings", "SHOP_DATABASES": json.dumps(databases)}
        started.append(Process([*arguments], folder, variables | {"TMPDIR": str(tmp_path)}))
        return started[-1]

    yield python
    for process in started:
        process.kill()


def test_a_projects_tests_use_the_test_database_and_leave_nothing(python, url, tmp_path):
    entry = entry_for(url) | {"CONN_MAX_AGE": None}
    output = python(*PYTEST, "under_pytest.py", default=entry).finish()

    assert "11 passed in" in output
    assert [path.name for path in tmp_path.iterdir()] == ["project"]
    if url.startswith("sqlite"):
        assert not Path(entry["NAME"]).exists()
    else:
        assert execute(url, "SELECT to_regclass('reins_format')") == [(None,)]


def test_an_app_that_is_first_imported_by_a_test_has_a_file_too(python, sqlite_url):
    process = python(*PYTEST, "imported_late.py", default=entry_for(sqlite_url))
    assert "1 passed in" in process.finish()


def test_djangos_own_runner_can_drop_the_test_database(python, postgres_url):
    entry = entry_for(postgres_url, isolation_level=2, server_side_binding=True)
    process = python("-m", "django", "test", "--noinput", "under_unittest", default=entry)

    assert "Ran 1 test" in process.finish()
    assert (f"test_{entry['NAME']}",) not in execute(
        postgres_url, "SELECT datname FROM pg_database"
    )


@pytest.mark.parametrize("is_pooled", [False, True], ids=["persistent", "pooled"])
def test_handlers_get_a_working_connection_after_any_outage(python, own_postgres, is_pooled):
    url = own_postgres.url
    entry = entry_for(url, pool=True) if is_pooled else entry_for(url) | {"CONN_MAX_AGE": None}
    execute(url, "CREATE TABLE shop_order AS SELECT 1 AS id, 'new' AS status")
    python("-m", "reins.interfaces.cli", "worker", "shop.flows:app", default=entry)

    def serve_orders():
        for run_id in app.dispatch_many("fulfil", [{"order": 1}] * 12):
            app.result(run_id, timeout=30)
        if not is_pooled:
            look = app.dispatch("inspect", {"order": 1})
            assert app.result(look, timeout=30)["status"] == "packed"
        most = 4 if is_pooled else 3  # The pool's size, or one for each `to_thread` so far.
        eventually(lambda: execute(url, f"SELECT count(*) {OTHER_SESSIONS}")[0][0] <= most)

    with Reins(url) as app:
        app.find_run("This makes the tables.")
        eventually(lambda: execute(url, "SELECT 1 FROM reins_workers"), 60)
        serve_orders()
        assert execute(url, f"SELECT pg_terminate_backend(pid) {OTHER_SESSIONS}")
        serve_orders()
        own_postgres.restart()
        serve_orders()


SETTINGS = """
import sys

import reins

assert "django" not in sys.modules
from django.core.exceptions import ImproperlyConfigured
from psycopg.conninfo import conninfo_to_dict

from reins.application.reins import runtime_of
from reins.integrations.django import make_app

for alias in ("default", "mysql", "memory", "missing"):
    try:
        make_app(alias)
    except reins.ArgumentError as error:
        assert isinstance(error, ImproperlyConfigured)
        print(error)

app = make_app("odd", default_limits={"max_cost_units": 5})
print(app, sorted(conninfo_to_dict(runtime_of(app).url).items()))
print(make_app("file"))
"""


def test_settings_are_read_whole_and_unusable_ones_are_named(python, tmp_path):
    options = {"sslmode": "require", "assume_role": "the owner", "isolation_level": 2}
    odd = {"NAME": "a b", "PASSWORD": "p@/?&+%", "HOST": str(tmp_path), "OPTIONS": options}
    dummy, mysql, memory, missing, postgres, file = (
        python(
            *("-c", SETTINGS),
            default={},
            mysql={"ENGINE": "django.db.backends.mysql"},
            memory=entry_for("sqlite:///:memory:"),
            odd=odd | {"ENGINE": "django.db.backends.postgresql"},
            file=entry_for(f"sqlite:///{tmp_path}/100%41?mode"),
        )
        .finish()
        .splitlines()
    )

    assert all("SQLite or PostgreSQL" in line for line in (dummy, mysql))
    assert "'django.db.backends.mysql'" in mysql
    assert "in memory, and Reins needs a file" in memory
    assert "has no 'missing'" in missing
    assert postgres == (
        f"<Reins on postgresql://{tmp_path}/a b> [('dbname', 'a b'), ('host', '{tmp_path}'), "
        r"('options', ' -crole=the\\ owner'), ('password', 'p@/?&+%'), ('sslmode', 'require')]"
    )
    assert file == f"<Reins on {tmp_path}/100%41?mode>"
