import asyncio

import pytest

from reins import RunEndedError, RunFailedError, Worker
from support.waiting import eventually


def test_cancel_needs_no_worker_says_why_and_is_final(app, step, calls, settled):
    run_id = app.workflow("w").then(step("a")).dispatch()

    app.cancel(run_id, "duplicate order")

    event = app.history(run_id)[-1]
    assert (event.type, event.reason) == ("Cancelled", "duplicate order")
    assert (settled(run_id).status, calls) == ("cancelled", [])
    with pytest.raises(RunFailedError, match="duplicate order"):
        app.result(run_id)
    for control in (app.cancel, app.pause, app.resume):
        with pytest.raises(RunEndedError):
            control(run_id)


def test_cancel_during_a_backoff_leaves_no_further_attempt(app, step, calls, sandbox):
    run_id = app.workflow("w").then(step("flaky", OSError(), backoff=[600])).dispatch()
    sandbox.run_until_idle()

    app.cancel(run_id)
    sandbox.advance(86400)

    assert calls == ["flaky"]


def test_cancel_reaches_running_handlers_and_their_results_are_ignored(app, calls):
    @app.step
    def in_thread(ctx):
        calls.append("began")
        eventually(lambda: ctx.cancelled)
        calls.append("noticed")
        return {"late": True}

    @app.step
    async def on_loop():
        calls.append("began")
        try:
            await asyncio.Event().wait()
        except asyncio.CancelledError:
            calls.append("noticed")
            raise

    run_id = app.workflow("w").parallel(in_thread, on_loop).dispatch()
    with Worker(app):
        eventually(lambda: len(calls) == 2)
        app.cancel(run_id)
        eventually(lambda: calls.count("noticed") == 2)

    assert app.history(run_id)[-1].type == "Cancelled"
    assert app.workflow_status(run_id).state == {}


def test_cancel_reaches_all_descendants_even_beneath_one_that_has_ended(app, step, calls, settled):
    leaf = app.workflow("leaf").then(step("book"), compensate=step("unbook")).wait_for_signal("x")
    ends = app.workflow("ends").start_workflows("item", leaf)
    waits = app.workflow("waits").run_workflow(leaf, "out")
    root = app.workflow("root").start_workflows("items", ends).run_workflow(waits, "out")
    run_id, stranger = root.dispatch({"items": [[1, 2]]}), leaf.dispatch()
    settled(run_id)

    app.cancel(run_id)

    assert settled(stranger).status == "waiting_for_signal"
    outcomes = [(run.name, run.status) for run in app.list_workflows() if run.id != stranger]
    assert sorted(outcomes) == [
        ("ends", "completed"),
        *[("leaf", "cancelled")] * 3,
        ("root", "cancelled"),
        ("waits", "cancelled"),
    ]
    assert calls.count("unbook") == 3


def test_cancel_stops_a_tree_that_is_still_growing(app):
    app.register(app.workflow("chain").start_workflows("items", "chain", inherit_state=True))
    root = app.workflow("root").start_workflows("items", "chain", inherit_state=True)
    run_id = root.wait_for_signal("x").dispatch({"items": [1]})

    with Worker(app):
        eventually(lambda: len([*app.list_workflows(limit=5)]) == 5)
        app.cancel(run_id)
        eventually(lambda: [*app.list_workflows(name="chain", status="cancelled")])

    assert [*app.list_workflows(status="running")] == []


def test_cancel_spares_an_existing_run_that_a_key_led_to(app, settled):
    child = app.workflow("child").wait_for_signal("x")
    shared = child.idempotency_key("k").dispatch()
    parent = app.workflow("parent").start_workflows("items", child, key_field="id")
    settled(run_id := parent.wait_for_workflows().dispatch({"items": [{"id": "k"}]}))

    app.cancel(run_id)

    assert settled(shared).status == "waiting_for_signal"
