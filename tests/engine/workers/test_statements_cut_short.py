"""PostgreSQL may time a statement out, or end its session. A worker outlives both."""

import threading

import psycopg
import pytest

from reins import DatabaseError, DatabaseUnavailableError, Reins, Worker
from reins.infrastructure.database import base
from reins.workers.engine import stragglers
from support.databases import scratch_database
from support.sql import execute
from support.waiting import eventually

PATIENCE = 30
LARGE = "x" * 200_000
IS_LARGE = "length(NEW.state) > 100000"
TIME_OUT = "RAISE query_canceled USING MESSAGE = 'canceling statement due to statement timeout'"


@pytest.fixture
def url(postgres_server_url):
    with scratch_database(postgres_server_url) as url:
        with Reins(url) as app:
            assert not list(app.list_workflows())  # This makes the tables.
        yield url


def with_setting(url, name, value):
    return f"{url}{'&' if '?' in url else '?'}options=-c{name}%3D{value}"


def on_write(url, condition, action, table="reins_events", event="INSERT"):
    execute(
        url,
        f"""CREATE SEQUENCE times;
        CREATE FUNCTION trouble() RETURNS trigger LANGUAGE plpgsql AS $$
        BEGIN IF {condition} THEN {action}; END IF; RETURN NEW; END $$;
        CREATE TRIGGER trouble BEFORE {event} ON {table} FOR EACH ROW EXECUTE FUNCTION trouble()""",
    )


@pytest.mark.parametrize("state", ["XX000", "25P04"])
@pytest.mark.parametrize(("table", "event"), [("reins_work", "UPDATE"), ("reins_events", "INSERT")])
def test_a_session_that_the_server_ends_is_replaced(url, state, table, event):
    on_write(url, "nextval('times') IN (1, 3, 4)", f"RAISE SQLSTATE '{state}'", table, event)
    with Reins(with_setting(url, "exit_on_error", "on")) as app, Worker(app):
        flow = app.workflow("w").then(app.step(lambda: {"n": 1}, name="one", max_attempts=1))
        for _ in range(3):  # A lone dispatch would be started at once, with no claim.
            assert app.result(*app.dispatch_many(flow, [{}]), PATIENCE) == {"n": 1}
    assert execute(url, "SELECT last_value > 4 FROM times") == [(True,)]


def test_a_worker_that_ends_says_why_at_once(app, url, noop, caplog):
    on_write(url, "true", "RAISE 'not allowed'", "reins_work", "UPDATE")
    app.workflow("w").then(noop).dispatch()
    with pytest.raises(DatabaseError, match="not allowed"), Worker(app):
        eventually(lambda: "The worker has ended" in caplog.text)
    assert "not allowed" in caplog.records[-1].message


def test_a_result_that_always_times_out_fails_its_step_and_no_other(url):
    on_write(url, IS_LARGE, "PERFORM pg_sleep(60)")
    with Reins(with_setting(url, "statement_timeout", 400)) as app:
        flow = app.workflow("w").then(
            app.step(lambda state: {"text": "x" * state["n"]}, name="say")
        )
        large, *small = [flow.dispatch({"n": n}) for n in (200_000, 1, 2)]
        Worker(app).run_until_idle()
        assert [app.result(run_id, 0)["text"] for run_id in small] == ["x", "xx"]
        failure = app.workflow_status(large).failure
    assert failure.step == "say"
    assert "The result of 'say' cannot be stored" in failure.message
    assert "statement timeout" in failure.message


def test_a_caller_is_told_that_its_write_is_too_large(app, url, noop):
    on_write(url, IS_LARGE, TIME_OUT)
    flow = app.workflow("w").wait_for_signal("go")
    run_id = flow.dispatch()
    for call in flow.dispatch, lambda payload: app.signal(run_id, "go", payload):
        with pytest.raises(DatabaseError, match=r"timeout.*about \d00,\d+ bytes") as raised:
            call({"text": LARGE})
        assert not isinstance(raised.value, DatabaseUnavailableError)


def test_of_a_fan_out_only_the_item_that_is_too_large_fails(app, url, run):
    on_write(url, IS_LARGE, TIME_OUT)
    together = threading.Barrier(3)

    @app.step
    def say(item):
        together.wait(PATIENCE)
        return "x" * item

    flow = app.workflow("w").for_each("sizes", say, "out", mode="best_effort")
    status = run(flow, {"sizes": [1, 200_000, 2]})
    assert status.status == "completed"
    assert [each for each in status.state["out"] if isinstance(each, str)] == ["x", "xx"]


def test_a_function_whose_state_is_too_large_fails_and_keeps_its_results(
    app, url, run, noop, calls
):
    on_write(url, IS_LARGE, TIME_OUT)

    @app.workflow("w").as_code
    async def flow(run, state):
        await run.step(noop)
        return {"text": LARGE}

    status = run(flow)
    assert "progress cannot be stored" in status.failure.message
    execute(url, "DROP TRIGGER trouble ON reins_events")
    app.retry(status.id)
    Worker(app).run_until_idle()
    assert (app.result(status.id, 0), calls) == ({"text": LARGE}, ["noop"])


def test_a_snapshot_that_times_out_is_left_out(app, url, run):
    on_write(url, "nextval('times') > 0", TIME_OUT, "reins_stream_snapshots")
    say = app.step(lambda ctx: {"text": ctx.step * 20_000}, name="say")
    flow = app.workflow("w")
    for name in "abcde":
        flow = flow.then(say, name=name)
    assert run(flow).status == "completed"
    assert execute(url, "SELECT is_called FROM times") == [(True,)]


def test_a_large_write_waits_out_a_lock_that_stops_all_writes(url):
    locked = threading.Event()
    waiting = "SELECT pid FROM pg_locks WHERE NOT granted AND relation = 'reins_events'::regclass"
    with Reins(with_setting(url, "statement_timeout", 200)) as app, psycopg.connect(url) as other:

        @app.step(max_attempts=1)
        def say():
            other.execute("LOCK TABLE reins_events IN SHARE MODE")
            locked.set()
            return {"text": LARGE}

        run_id, tries = app.workflow("w").then(say).dispatch(), set()
        with Worker(app):
            assert locked.wait(PATIENCE)
            eventually(
                lambda: tries.update(execute(url, waiting)) or len(tries) > 5,
                PATIENCE,
                interval=0.05,
            )
            other.rollback()
            assert app.result(run_id, PATIENCE) == {"text": LARGE}


def test_a_small_write_that_is_kept_out_waits_by_itself(app, url, noop, caplog, monkeypatch):
    monkeypatch.setattr(base, "_PATIENCE_SECONDS", 0.01)
    monkeypatch.setattr(stragglers, "_PUT_OFF_SECONDS", 0.5)
    on_write(url, "position('marked' IN NEW.state) > 0", TIME_OUT)
    mark = app.step(lambda: {"marked": True}, name="mark", max_attempts=1)
    run_id = app.workflow("w").then(mark).dispatch()
    with Worker(app):
        eventually(lambda: run_id in caplog.text)
        assert app.result(app.workflow("w").then(noop).dispatch(), PATIENCE) == {}
        execute(url, "DROP TRIGGER trouble ON reins_events")
        assert app.result(run_id, PATIENCE) == {"marked": True}


def test_a_run_that_cannot_be_read_in_time_waits_by_itself(app, url, noop, caplog, monkeypatch):
    monkeypatch.setattr(base, "_PATIENCE_SECONDS", 0.01)
    monkeypatch.setattr(stragglers, "_PUT_OFF_SECONDS", 0.5)
    slow, other = (app.workflow("w").then(noop).dispatch({"text": LARGE}) for _ in range(2))
    execute(
        url,
        f"""ALTER FUNCTION reins_load_streams RENAME TO load_at_once;
        CREATE FUNCTION reins_load_streams(after jsonb)
        RETURNS TABLE (id text, version bigint, topic text, state bytea) LANGUAGE plpgsql AS $$
        BEGIN
            IF after ? '{slow}' AND to_regclass('mended') IS NULL THEN {TIME_OUT}; END IF;
            RETURN QUERY SELECT * FROM load_at_once(after);
        END $$""",
    )
    with Worker(app):
        assert app.result(other, PATIENCE) == {"text": LARGE}
        assert f"Run {slow} was set aside" in caplog.text
        execute(url, "CREATE TABLE mended ()")
        assert app.result(slow, PATIENCE) == {"text": LARGE}
