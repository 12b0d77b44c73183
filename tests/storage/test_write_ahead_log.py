"""Checkpoints keep the log short. Beside a writer, one could meet SQLite's WAL-reset bug."""

import os
import sqlite3
from contextlib import closing

import pytest

from reins import Reins
from reins.infrastructure.sqlite import connecting, write_ahead_log

LIMIT = 2**19


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.setattr(write_ahead_log, "MOST_BYTES", LIMIT)
    monkeypatch.setattr(write_ahead_log, "LOOK_EVERY_SECONDS", 0)
    return tmp_path / "reins.db"


def dispatch_many(app, count):
    flow = app.workflow("large").delay(1)
    for _ in range(count):
        yield flow.dispatch({"noise": os.urandom(LIMIT // 8)})


def log_size(file):
    return file.with_name("reins.db-wal").stat().st_size


def can_write(file):
    with closing(sqlite3.connect(file, timeout=0)) as other:
        try:
            other.execute("BEGIN IMMEDIATE")
        except sqlite3.OperationalError:
            return False
        return True


def test_nobody_can_write_during_a_checkpoint(file, monkeypatch):
    connect, connections, could_write = connecting.connect, [], []

    def watched(*arguments):
        connections.append(connection := connect(*arguments))
        connection.set_trace_callback(
            lambda text: "wal_checkpoint" in text and could_write.append(can_write(file))
        )
        return connection

    monkeypatch.setattr(connecting, "connect", watched)
    with Reins(f"sqlite:///{file}") as app:
        list(dispatch_many(app, 12))

        assert set(could_write) == {False}
        assert can_write(file)
        assert connections[0].execute("PRAGMA wal_autocheckpoint").fetchall() == [(0,)]


@pytest.mark.parametrize("name", ["reins.db", "link.db"])
def test_the_log_stays_short(file, name):
    file.touch()
    file.with_name("link.db").symlink_to(file)
    with Reins(f"sqlite:///{file.with_name(name)}") as app:
        assert max(log_size(file) for _ in dispatch_many(app, 30)) < 2 * LIMIT


def test_a_log_that_a_reader_made_long_shrinks_again(file):
    with Reins(f"sqlite:///{file}") as app:
        list(dispatch_many(app, 1))
        with closing(sqlite3.connect(file)) as reader:
            reader.execute("BEGIN")
            reader.execute("SELECT * FROM sqlite_master").fetchall()
            list(dispatch_many(app, 20))
            assert log_size(file) > 2 * LIMIT

        assert [log_size(file) for _ in dispatch_many(app, 2)][-1] == LIMIT


def test_a_commit_stands_when_its_checkpoint_finds_the_lock_taken(file, monkeypatch):
    after_write = write_ahead_log.Checkpoints.after_write

    def behind_a_writer(*arguments):
        with closing(sqlite3.connect(file)) as writer:
            writer.execute("BEGIN IMMEDIATE")
            after_write(*arguments)

    monkeypatch.setattr(write_ahead_log.Checkpoints, "after_write", behind_a_writer)
    with Reins(f"sqlite:///{file}") as app:
        run_ids = {*dispatch_many(app, 20)}

        assert {run.id for run in app.list_workflows()} == run_ids
        assert log_size(file) > 2 * LIMIT
