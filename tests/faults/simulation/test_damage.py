"""One damaged row affects its own run, which is reported by name."""

import sqlite3
from contextlib import closing

import psycopg
import pytest

from reins import DatabaseError, Reins, Worker
from reins.infrastructure.event_log import snapshots
from reins.testing import Sandbox
from support.sql import execute


@pytest.fixture
def order(app):
    @app.step
    def charge(state):
        return {"charged": state["amount"]}

    return app.workflow("order").wait_for_signal("paid").then(charge)


def paid(app, order, amount):
    app.signal(run_id := order.dispatch({"amount": amount}), "paid")
    return run_id


def damage(url, table, column, where, old, new):
    """The result is still valid CBOR, and of the right shape."""
    ((body,),) = execute(url, f"SELECT {column} FROM {table} WHERE {where}")
    assert old in body
    changed = body.replace(old, new).hex()
    literal = f"x'{changed}'" if url.startswith("sqlite") else f"'\\x{changed}'"
    execute(url, f"UPDATE {table} SET {column} = {literal} WHERE {where}")


def event(run_id, version):
    return f"originator_id = '{run_id}' AND originator_version = {version}"


def users_connection(url):
    if url.startswith("sqlite"):
        return closing(sqlite3.connect(url.removeprefix("sqlite:///"), isolation_level=None))
    return psycopg.connect(url, autocommit=True)


DAMAGE_TO_EVENTS = {
    "a value": lambda url, run_id: damage(
        url, "reins_events", "state", event(run_id, 1), b"100 EUR", b"900 EUR"
    ),
    "a topic": lambda url, run_id: execute(
        url, f"UPDATE reins_events SET topic = 'os:system' WHERE {event(run_id, 2)}"
    ),
    "a lost row": lambda url, run_id: execute(
        url, f"DELETE FROM reins_events WHERE {event(run_id, 2)}"
    ),
}


@pytest.mark.parametrize("kind", DAMAGE_TO_EVENTS)
def test_a_damaged_event_stops_its_own_run_only(app, url, order, caplog, kind):
    before, damaged, after = (paid(app, order, amount) for amount in ("1", "100 EUR", "3"))
    DAMAGE_TO_EVENTS[kind](url, damaged)

    Worker(app).run_until_idle()

    statuses = {run.id: run.status for run in app.list_workflows()}
    assert statuses == {before: "completed", damaged: "running", after: "completed"}
    assert f"Run {damaged} was set aside" in caplog.text
    for call in (app.workflow_status, app.replay, app.export, app.fork, app.cancel, app.result):
        with pytest.raises(DatabaseError, match=f"of {damaged} cannot be read"):
            call(damaged)


def test_the_stream_names_a_damaged_event_and_can_be_read_past_it(app, url, order):
    before, damaged, after = (order.dispatch({"amount": n}) for n in ("1", "100 EUR", "3"))
    DAMAGE_TO_EVENTS["a value"](url, damaged)

    stream = app.events()
    first = next(stream)
    assert first.run_id == before
    with pytest.raises(DatabaseError, match=f"Event 1 of {damaged} .* {first.position + 1}\\."):
        next(stream)
    assert [logged.run_id for logged in app.events(after=first.position + 1)] == [after]


def test_a_run_goes_on_once_its_event_is_restored(app, url, order):
    with Sandbox(app, url) as sandbox:
        run_id = paid(app, order, "100 EUR")
        DAMAGE_TO_EVENTS["a value"](url, run_id)
        sandbox.run_until_idle()
        damage(url, "reins_events", "state", event(run_id, 1), b"900 EUR", b"100 EUR")

        assert sandbox.result(run_id)["charged"] == "100 EUR"


def test_a_damaged_snapshot_is_passed_over(app, url, order, monkeypatch):
    monkeypatch.setattr(snapshots, "_LEAST_WEIGHT_BETWEEN", 0)
    monkeypatch.setattr(snapshots, "_BYTES_PER_STEP", 0)
    run_id = paid(app, order, "100 EUR")
    damage(url, "reins_stream_snapshots", "state", "true", b"100 EUR", b"900 EUR")

    Worker(app).run_until_idle()

    assert app.result(run_id) == {"amount": "100 EUR", "charged": "100 EUR"}


@pytest.mark.parametrize("first_to_look", ["worker", "list", "stream"])
def test_a_damaged_letter_stops_its_own_run_only(app, url, order, caplog, first_to_look):
    damaged, sound = order.dispatch({"amount": "1"}), order.dispatch({"amount": "2"})
    with users_connection(url) as connection:
        for run_id in (damaged, sound):
            app.signal(run_id, "paid", {"amount": "100 EUR"}, connection=connection)
    damage(url, "reins_inbox", "letter", f"stream_id = '{damaged}'", b"100 EUR", b"900 EUR")

    match first_to_look:
        case "worker":
            Worker(app).run_until_idle()
        case "list":
            assert [run.id for run in app.list_workflows(status="running")] == [sound]
        case "stream":
            assert [logged.run_id for logged in app.events(types=["Signaled"])] == [sound]

    assert f"Run {damaged} was set aside" in caplog.text
    assert execute(url, "SELECT CAST(stream_id AS text) FROM reins_inbox") == [(damaged,)]
    with pytest.raises(DatabaseError, match=f"command of {damaged} cannot be read"):
        app.workflow_status(damaged)


def test_a_damaged_child_holds_up_only_the_parent_that_waits_for_it(app, url, order, caplog):
    family = app.workflow("family").start_workflows("amounts", order, payload_key="amount")
    family = family.wait_for_workflows()
    parents = [family.dispatch({"amounts": [amount]}) for amount in ("100 EUR", "2")]
    Worker(app).run_until_idle()
    damaged, sound = (next(app.list_workflows(parent_id=parent)).id for parent in parents)
    app.cancel(damaged)
    app.signal(sound, "paid")
    DAMAGE_TO_EVENTS["a value"](url, damaged)

    Worker(app).run_until_idle()

    statuses = [app.workflow_status(parent).status for parent in parents]
    assert statuses == ["waiting_for_workflows", "completed"]
    assert f"Event 1 of {damaged} cannot be read" in caplog.text


def test_a_damaged_definition_stops_only_the_runs_that_follow_it(app, url, order, caplog):
    damaged, sound = paid(app, order.version("100 EUR"), "1"), paid(app, order, "2")
    first = "notification_id = (SELECT min(notification_id) FROM reins_events)"
    damage(url, "reins_events", "state", first, b"100 EUR", b"900 EUR")

    with Reins(url) as restarted:
        restarted.step(lambda: None, name="charge")
        Worker(restarted).run_until_idle()

        assert restarted.workflow_status(sound).status == "completed"
        assert f"Run {damaged} was set aside" in caplog.text
        with pytest.raises(DatabaseError, match="cannot be read"):
            restarted.workflow_status(damaged)


def test_a_damaged_schedule_stops_no_worker(app, url, order, caplog):
    with Sandbox(app, url) as sandbox:
        app.schedule("nightly", order, "0 0 * * *", state={"amount": "100 EUR"})
        damage(url, "reins_events", "state", "topic = 'reins:ScheduleSet'", b"100 EUR", b"900 EUR")
        sound = paid(app, order, "2")

        sandbox.jump(86400)
        sandbox.run_until_idle()

        assert [(run.id, run.status) for run in app.list_workflows()] == [(sound, "completed")]
        assert "cannot be read" in caplog.text
