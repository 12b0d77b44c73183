"""With a key, no value of the user's can be read in the database, and nothing else changes."""

import base64
import json
import sqlite3
from contextlib import closing

import psycopg
import pytest

from reins import ArgumentError, DatabaseError, Reins, ReinsLog, Worker
from reins.application.reins import runtime_of
from reins.infrastructure.statistics import counting
from support.sql import execute

from .menagerie import differences, raw

KEY, OTHER_KEY = (base64.b64encode(bytes([n]) * 32).decode() for n in (1, 2))
SECRET = "s3cret"


@pytest.fixture
def sealed(url):
    with Reins(url, encryption_key=KEY) as app:
        yield app


def waiting_run(app):
    return app.workflow("flow").wait_for_signal("go").dispatch({"name": SECRET})


def leave_secrets_everywhere(app, url):
    """In events, a snapshot, a failure, a reason, a schedule, a trail and two letters."""

    @app.step(backoff=[0])
    def rewrite(state, ctx):
        if ctx.attempt == 1:
            raise ValueError(SECRET)
        turn = state.get("turn", 0) + 1
        return {SECRET: f"{turn}{SECRET}" * 3000, "turn": turn, "done": turn == 3}

    flow = app.workflow("flow").max_state_bytes(10**6).then(rewrite)
    flow = flow.repeat_until("rewrite", "done", max_iterations=5).wait_for_signal("go")
    app.schedule("yearly", flow, cron="0 0 1 1 *", state={"name": SECRET})
    run_id = flow.dispatch({"name": SECRET})
    app.cancel(purged := flow.dispatch(), reason=SECRET)
    app.purge(purged)
    Worker(app).run_until_idle()
    app.pause(run_id, reason=SECRET)
    is_sqlite = url.startswith("sqlite:///")
    connection = sqlite3.connect(url[len("sqlite:///") :]) if is_sqlite else psycopg.connect(url)
    with closing(connection):
        posted = flow.dispatch({"name": SECRET}, connection=connection)
        app.signal(run_id, "other", SECRET, connection=connection)
        connection.commit()
    for table in ("reins_stream_snapshots", "reins_inbox", "reins_trails"):
        assert execute(url, f"SELECT 1 FROM {table}"), table
    return run_id, posted


def test_without_a_key_values_are_there_to_read(app, url):
    leave_secrets_everywhere(app, url)
    assert SECRET.encode() in raw(url)


def test_with_a_key_no_value_can_be_read_and_all_come_back(sealed, url):
    run_id, posted = leave_secrets_everywhere(sealed, url)
    assert SECRET.encode() not in raw(url)
    assert differences(sealed) == []
    with Reins(url, encryption_key=KEY) as other:
        assert other.workflow_status(posted).state == {"name": SECRET}
        assert other.workflow_status(run_id).state[SECRET] == f"3{SECRET}" * 3000
        assert other.history(run_id)[-1].payload == SECRET
        assert other.replay(run_id) == other.workflow_status(run_id)
    assert SECRET.encode() not in raw(url)


@pytest.mark.parametrize(("key", "cause"), [(None, "no key was given"), (OTHER_KEY, "another key")])
def test_a_wrong_or_missing_key_is_refused_before_anything_is_written(sealed, url, key, cause):
    run_id, count = waiting_run(sealed), "SELECT count(*) FROM reins_events"
    before = execute(url, count)
    with Reins(url, encryption_key=key) as app:
        for call in (
            lambda: app.workflow_status(run_id),
            lambda: waiting_run(app),
            Worker(app).run,
        ):
            with pytest.raises(DatabaseError, match=f"{cause}.*REINS_ENCRYPTION_KEY") as error:
                call()
            assert OTHER_KEY not in str(error.value)
    assert execute(url, count) == before


@pytest.mark.parametrize(
    "key", ["", "hunter2", "not base64!", "é" * 44, KEY[:12], 7, KEY.encode()[:9]]
)
def test_a_malformed_key_is_refused_at_once_and_not_repeated(key):
    with pytest.raises(ArgumentError, match="16, 24 or 32 bytes in base64") as error:
        Reins("sqlite:///unused.db", encryption_key=key)
    assert error.value.__cause__ is None


def test_a_database_can_be_given_a_key_later(app, sealed, url):
    plain_id = app.workflow("flow").wait_for_signal("go").dispatch({"name": "plain"})
    sealed_id = waiting_run(sealed)
    assert sealed.workflow_status(plain_id).state == {"name": "plain"}
    assert SECRET.encode() not in raw(url)

    # A process that connected earlier, with no key, must not take the new events for damaged ones.
    with pytest.raises(DatabaseError, match="no key was given"):
        counting.catch_up(runtime_of(app).store)
    with pytest.raises(DatabaseError, match="encrypted"):
        app.workflow_status(sealed_id)
    counting.catch_up(runtime_of(sealed).store)
    assert execute(url, "SELECT sum(dispatched) FROM reins_throughput") == [(2,)]


def test_an_altered_event_is_reported_and_harms_no_other_run(sealed, url):
    altered, sound = waiting_run(sealed), waiting_run(sealed)
    where = f"WHERE originator_id = '{altered}'"
    ((body,),) = execute(url, f"SELECT state FROM reins_events {where}")
    flipped = (body[:-1] + bytes([body[-1] ^ 1])).hex()
    literal = f"x'{flipped}'" if url.startswith("sqlite") else f"'\\x{flipped}'"
    execute(url, f"UPDATE reins_events SET state = {literal} {where}")
    with pytest.raises(DatabaseError, match=f"Event 1 of {altered} cannot be read"):
        sealed.workflow_status(altered)
    assert sealed.workflow_status(sound).state == {"name": SECRET}
    assert [difference.subject for difference in differences(sealed)] == [altered]


def test_the_command_line_and_the_log_take_the_key_from_the_environment(
    sealed, url, command, monkeypatch
):
    run_id = waiting_run(sealed)
    code, out, err = command("workflow", "status", run_id)
    assert (code, out, err.count("\n"), "no key was given" in err) == (1, "", 1, True)

    monkeypatch.setenv("REINS_ENCRYPTION_KEY", KEY)
    assert command("workflow", "signal", run_id, "go", "--payload", f'{{"a": "{SECRET}"}}')[0] == 0
    status = json.loads(command("workflow", "status", run_id, "--json")[1])
    assert (status["state"], command("verify")[0]) == ({"name": SECRET, "a": SECRET}, 0)
    with ReinsLog({"REINS_DATABASE_URL": url}) as log:
        assert next(log.events.get(run_id)).state == {"name": SECRET}
    assert SECRET.encode() not in raw(url)
