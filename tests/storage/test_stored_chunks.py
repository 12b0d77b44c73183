"""Chunks and checkpoints are encrypted, purged and verified like all else."""

import base64
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from reins import DatabaseError, Reins, Worker
from reins.application.reins import runtime_of
from reins.infrastructure.maintenance import verifying
from support.waiting import eventually

TABLES = {"reins_chunks": "body", "reins_emitters": "checkpoint"}


def talked(app):
    @app.step
    def talk(ctx):
        ctx.emit("a secret")
        ctx.checkpoint("a secret")

    run_id = app.workflow("w").then(talk).then(talk).dispatch()
    Worker(app).run_until_idle()
    return run_id


def raw(app, text):
    return runtime_of(app).database._query(text, {})


def stored(app):
    return [
        body
        for table, column in TABLES.items()
        for (body,) in raw(app, f"SELECT {column} FROM {table}")
    ]


def differences(app):
    return sorted(each.table for each in verifying.verify(runtime_of(app).store))


@pytest.mark.parametrize("key", [None, base64.b64encode(bytes(32)).decode()], ids=["plain", "key"])
def test_a_key_hides_them_and_a_purge_erases_them(url, key):
    with Reins(url, encryption_key=key) as app:
        run_id = talked(app)

        assert [b"a secret" in body for body in stored(app)] == [key is None] * 4
        assert [chunk.value for chunk in app.stream(run_id)] == ["a secret"] * 2
        assert differences(app) == []
        app.purge(run_id)
        assert stored(app) == []


def test_a_run_that_uses_neither_stores_nothing_for_them_even_if_it_fails(app, run):
    @app.step(backoff=[0])
    def fail(ctx):
        raise OSError(ctx.last_checkpoint)

    assert run(app.workflow("w").then(fail)).status == "failed"
    assert stored(app) == []


def test_damage_is_reported_and_a_reader_can_pass_over_it(app):
    run_id = talked(app)
    raw(app, "UPDATE reins_chunks SET body = substr(body, 2) WHERE position = 1")
    raw(app, "UPDATE reins_emitters SET checkpoint = substr(checkpoint, 2) WHERE visit = 1")

    assert differences(app) == [*TABLES]
    with pytest.raises(DatabaseError, match=r"go on after the position \d+") as refusal:
        list(app.stream(run_id))
    assert len(list(app.stream(run_id, int(str(refusal.value).split()[-1][:-1])))) == 1


def test_rows_of_a_run_that_is_not_there_are_reported(app):
    talked(app)
    for table in TABLES:
        raw(app, f"UPDATE {table} SET run_id = '00000000-0000-7000-8000-000000000000'")

    assert differences(app) == [*TABLES]


def test_an_enrolment_waits_for_a_commit_that_is_closing_attempts(postgres_url):
    """Or that commit could miss the emitter, while the enrolment missed the commit's events."""
    waiting = "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND NOT granted"
    with Reins(postgres_url) as app, ThreadPoolExecutor() as threads:
        attempt = {"id": talked(app), "visit": 9, "task": 0, "token": 1}
        with psycopg.connect(postgres_url) as closing:
            closing.execute("SELECT reins_discard('[]')")
            enrolment = threads.submit(runtime_of(app).database.enrol_emitters, [attempt])
            eventually(lambda: closing.execute(waiting).fetchone() == (1,))

        assert "reins:Completed" in enrolment.result()[0]
