"""A URL works as its writer meant, or is refused with its cause."""

import sqlite3
import traceback
from contextlib import closing

import pytest

from reins import ArgumentError, DatabaseError, DatabaseUnavailableError, Reins
from support.ports import free_port


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))


def dispatch(url):
    with Reins(url) as app:
        return app.workflow("w").wait_for_signal("go").dispatch(idempotency_key="k")


@pytest.mark.parametrize(
    "spelling",
    [
        "sqlite:///runs.db?timeout=30",
        "sqlite:///runs.db?",
        "sqlite:///runs.db?check_same_thread=false&timeout=0.5",
        "sqlite:///file:runs%2Edb?mode=rwc&uri=true",
        "sqlite+aiosqlite:///runs.db",
        "SQLite+PySQLite:///./runs.db",
        "sqlite:///~/runs.db",
        " sqlite:///runs.db\r\n",
        '"sqlite:///runs.db"',
        "'sqlite:///runs.db?timeout=5' ",
    ],
)
def test_each_spelling_of_a_sqlite_url_names_the_same_file(spelling, tmp_path):
    assert dispatch(spelling) == dispatch("sqlite:///runs.db")
    assert [file.name for file in tmp_path.iterdir()] == ["runs.db"]


def test_each_spelling_of_a_postgresql_url_names_the_same_database(postgres_url):
    rest = postgres_url.partition("://")[2]
    schemes = ("postgresql+psycopg", "postgresql+psycopg2", "postgres+asyncpg", "POSTGRESQL")
    spellings = [f'"{postgres_url}"\n', f" {postgres_url} ", *(f"{s}://{rest}" for s in schemes)]

    assert {dispatch(spelling) for spelling in spellings} == {dispatch(postgres_url)}


@pytest.mark.parametrize("name", ["what?.db", "why?a=b/runs.db", "100%25.db"])
def test_a_path_may_have_any_character(name, tmp_path):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    dispatch(f"sqlite:///{name}")

    assert (tmp_path / name).is_file()


@pytest.mark.parametrize("name", ["runs.db?timeout=30", "runs.db?unknown=1", "runs.db\r"])
def test_a_file_that_was_named_after_the_whole_url_is_still_used(name, tmp_path, caplog):
    run_id = dispatch("sqlite:///runs.db")
    (tmp_path / "runs.db").rename(name)
    assert dispatch("sqlite:///runs.db") != run_id

    assert dispatch(f"sqlite:///{name}") == run_id
    assert f"Using the file {name!r}" in caplog.text


def test_the_timeout_is_how_long_a_lock_is_waited_for():
    with closing(sqlite3.connect("runs.db", isolation_level=None)) as other:
        other.execute("BEGIN EXCLUSIVE")
        with pytest.raises(DatabaseUnavailableError, match=r"locked.*join it with connection="):
            dispatch("sqlite:///runs.db?timeout=0")


def test_a_missing_folder_is_named_and_not_made(tmp_path):
    with pytest.raises(DatabaseError, match=f"the folder {tmp_path}/data does not exist"):
        dispatch("sqlite:///data/runs.db")
    with pytest.raises(DatabaseError, match="There is no Reins database"):
        dispatch("sqlite:///runs.db?mode=rw")
    assert not [*tmp_path.iterdir()]


@pytest.mark.parametrize(
    ("template", "cause"),
    [
        ("sqlite://runs.db", "three slashes"),
        ("sqlite+aiosqlite://", "in memory"),
        ("sqlite:///:memory:?cache=shared", "in memory"),
        ("sqlite:///file:runs?mode=memory&uri=true", "in memory"),
        ("sqlite:///file::memory:", "in memory"),
        ("sqlite:///runs.db?timeout=soon", "number of seconds"),
        ("sqlite:///runs.db?mode=w", "one of ro, rw, rwc"),
        ("sqlite:///runs.db?key={secret}", "the parameter 'key'"),
        ("sqlite+pysqlcipher://:{secret}@/runs.db", "the driver 'pysqlcipher'"),
        ("mysql+pymysql://me:{secret}@127.0.0.1:{port}/db", "SQLite or PostgreSQL"),
        ("'postgresql://me:{secret}@127.0.0.1:{port}/db", "must look like"),
        ("postgresql+asyncpg://me:{secret}@127.0.0.1:{port}/db?ssl=require", "sslmode"),
        ("postgresql://me:{secret}@127.0.0.1:{port}/db?schema=jobs", "search_path"),
        ("postgresql://127.0.0.1:{port}/db?password=a&{secret}=b", "unknown parameter"),
    ],
)
def test_any_other_is_refused_with_its_cause_and_without_its_password(template, cause):
    url = template.format(secret="hunter2", port=free_port())
    with pytest.raises(ArgumentError, match=cause) as raised:
        Reins(url)
    assert "hunter2" not in "".join(traceback.format_exception(raised.value))
