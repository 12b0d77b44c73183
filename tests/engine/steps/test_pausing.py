import pytest

from reins import RunStateError


def test_a_paused_run_starts_nothing_until_it_is_resumed(app, step, calls, settled):
    run_id = app.workflow("w").then(step("a")).dispatch()

    app.pause(run_id, "incident")
    app.pause(run_id, "again")
    assert (settled(run_id).status, settled(run_id).pending.kind, calls) == ("paused", "paused", [])
    assert [run.id for run in app.list_workflows(status="paused")] == [run_id]
    app.resume(run_id, "all clear")
    app.resume(run_id, "again")

    assert settled(run_id).status == "completed"
    controls = [(event.type, event.reason) for event in app.history(run_id)[1:3]]
    assert controls == [("Paused", "incident"), ("Resumed", "all clear")]


def test_a_running_handler_finishes_and_its_result_is_kept(app, calls, settled):
    @app.step
    def work(item, ctx):
        calls.append(item)
        if item == "a":
            app.pause(ctx.run_id)
        return item

    workflow = app.workflow("w").for_each("items", work, "out", concurrency=1)
    run_id = workflow.dispatch({"items": ["a", "b"]})
    assert (settled(run_id).status, calls) == ("paused", ["a"])

    app.resume(run_id)

    assert (settled(run_id).state["out"], calls) == (["a", "b"], ["a", "b"])


def test_timers_signals_and_children_that_came_meanwhile_count_on_resuming(app, sandbox, settled):
    timer = app.workflow("timer").delay(3600)
    run_ids = [
        timer.dispatch(),
        app.workflow("parent").run_workflow(timer, "out").dispatch(),
        listener := app.workflow("listener").wait_for_signal("x").dispatch(),
    ]
    sandbox.run_until_idle()
    for run_id in run_ids:
        app.pause(run_id)
    app.signal(listener, "x")
    sandbox.advance(7200)

    for run_id in run_ids:
        assert settled(run_id).status == "paused"
        app.resume(run_id)
        assert settled(run_id).status == "completed"


def test_a_paused_run_takes_no_decision_but_can_be_cancelled(app):
    run_id = app.workflow("w").wait_for_decision().dispatch()
    app.pause(run_id)

    with pytest.raises(RunStateError, match="paused"):
        app.approve(run_id)
    app.cancel(run_id)

    assert app.workflow_status(run_id).status == "cancelled"
