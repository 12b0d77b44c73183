import asyncio
from datetime import timedelta

from reins import RetryLater, Worker
from support.waiting import eventually

HOUR = 3600


def test_retry_later_waits_and_uses_up_no_attempt(app, sandbox, settled, types):
    seen = []

    @app.step(max_attempts=1)
    def ask(ctx):
        seen.append((ctx.attempt, ctx.key))
        if len(seen) < 4:
            raise RetryLater(timedelta(hours=1))

    run_id = app.workflow("w").max_cost_units(1).then(ask).dispatch()
    sandbox.advance(HOUR / 2)
    assert (settled(run_id).pending.kind, len(seen)) == ("retry", 1)

    sandbox.advance(3 * HOUR)

    assert settled(run_id).status == "completed"
    assert seen == [(1, seen[0][1])] * 4
    assert "AttemptFailed" not in types(run_id)


def test_an_item_that_is_put_off_does_not_hold_up_the_others(app, sandbox, calls):
    @app.step
    def fetch(item):
        calls.append(item)
        if calls == ["a"]:
            raise RetryLater(HOUR)
        return item

    workflow = app.workflow("w").for_each("items", fetch, "out", concurrency=1)

    assert sandbox.result(workflow.dispatch({"items": ["a", "b"]}))["out"] == ["a", "b"]
    assert calls == ["a", "b", "a"]


def test_a_deadline_holds_in_every_kind_of_wait(app, step, sandbox, settled):
    timed = app.workflow("w").must_complete_within(timedelta(hours=2))
    run_ids = [
        timed.wait_for_signal("x").dispatch(),
        timed.wait_for_decision(timeout=9 * HOUR).dispatch(),
        timed.delay(9 * HOUR).dispatch(),
        timed.run_workflow(app.workflow("child").wait_for_signal("x"), "out").dispatch(),
        timed.then(step("throttled", RetryLater(0.75 * HOUR))).dispatch(),
        timed.then(step("flaky", OSError(), backoff=[9 * HOUR])).dispatch(),
        timed.on_queue("shut").then(step("queued")).dispatch(),
        paused := timed.delay(HOUR).dispatch(),
    ]
    app.pause(paused)
    app.pause_queue("shut")

    sandbox.advance(HOUR)
    assert not any(app.workflow_status(run_id).failure for run_id in run_ids)
    sandbox.advance(HOUR)

    assert {settled(run_id).failure.kind for run_id in run_ids} == {"deadline_exceeded"}


def test_a_deadline_cancels_a_running_handler(app, sandbox, calls):
    @app.step
    async def hang():
        try:
            calls.append("began")
            await asyncio.Event().wait()
        finally:
            calls.append("cancelled")

    run_id = app.workflow("w").must_complete_within(HOUR).then(hang).dispatch()
    with Worker(app, lease_seconds=9 * HOUR):
        eventually(lambda: calls)
        sandbox.advance(HOUR)
        eventually(lambda: "cancelled" in calls)

    assert app.workflow_status(run_id).failure.kind == "deadline_exceeded"


def test_a_run_that_ends_in_time_hears_no_more_of_its_deadline(app, sandbox, types):
    run_id = app.workflow("w").must_complete_within(2 * HOUR).delay(HOUR).dispatch()

    sandbox.advance(3 * HOUR)

    assert types(run_id) == ["Dispatched", "StepCompleted", "Completed"]


def test_retry_starts_the_deadline_again(app, sandbox, settled):
    run_id = app.workflow("w").must_complete_within(HOUR).wait_for_signal("x").dispatch()
    sandbox.advance(HOUR)

    app.retry(run_id)

    assert settled(run_id).status == "waiting_for_signal"
    sandbox.advance(HOUR)
    assert settled(run_id).failure.kind == "deadline_exceeded"
