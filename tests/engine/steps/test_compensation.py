import threading

import pytest

from reins import NonRetryableError, RunEndedError, RunStateError, Worker
from support.waiting import eventually

BROKEN = NonRetryableError("broken")


def test_every_started_step_is_undone_in_reverse_and_no_other(app, step, calls, settled):
    workflow = app.workflow("w").then(step("a"), compensate=step("undo_a")).then(step("plain"))
    workflow = workflow.then(step("b", BROKEN), compensate=step("undo_b"))

    status = settled(workflow.then(step("c"), compensate=step("undo_c")).dispatch())

    assert calls == ["a", "plain", "b", "undo_b", "undo_a"]
    assert (status.status, status.failure.step, status.failure.message) == ("failed", "b", "broken")


def test_a_run_that_completes_undoes_nothing(app, step, calls, settled):
    status = settled(app.workflow("w").then(step("a"), compensate=step("undo")).dispatch())

    assert (status.status, calls) == ("completed", ["a"])


def test_each_visit_is_undone_once_under_its_original_key(app, settled):
    charged, refunded, own_keys = [], [], set()

    @app.step
    def charge(ctx):
        charged.append(ctx.key)
        return {"count": len(charged)}

    @app.step
    def refund(state, ctx):
        refunded.append((ctx.original_key, state["count"]))
        own_keys.add(ctx.key)

    workflow = app.workflow("w").then(charge, compensate=refund).repeat_until("charge", "never", 3)
    settled(workflow.dispatch())

    assert refunded == [(key, 3) for key in reversed(charged)]
    assert len(own_keys | {*charged}) == 6


def test_budgets_neither_count_nor_block_a_compensation(app, step, calls, settled):
    workflow = app.workflow("w").max_transitions(1).max_cost_units(1)
    workflow = workflow.then(step("a"), compensate=step("undo_a", cost_units=9))

    status = settled(workflow.then(step("b"), compensate=step("undo_b")).dispatch())

    assert calls == ["a", "undo_a"]
    assert (status.status, status.failure.kind) == ("failed", "budget_exceeded")
    assert (status.budget["transitions"], status.budget["cost_units"]) == (1, 1)


def test_a_step_whose_result_is_refused_is_undone_at_once(app, step, calls, settled):
    @app.step
    def overspend(ctx):
        with ctx.spend(up_to=50):
            pass

    undo, workflow = step("undo"), app.workflow("w").max_state_bytes(50).max_cost_units(9)
    for handler in (step("big", {"k": "x" * 99}), step("lost", {"_next_step": "?"}), overspend):
        assert settled(workflow.then(handler, compensate=undo).dispatch()).status == "failed"
    assert calls.count("undo") == 3


def test_a_compensation_is_retried_while_the_run_shows_as_compensating(app, step, sandbox, settled):
    undo = step("undo", OSError("down"), None, backoff=[600])
    run_id = app.workflow("w").then(step("a"), compensate=undo).wait_for_signal("x").dispatch()
    settled(run_id)

    app.cancel(run_id, "changed my mind")
    assert settled(run_id).status == "compensating"
    with pytest.raises(RunEndedError):
        app.signal(run_id, "x")
    sandbox.advance(600)

    status = settled(run_id)
    assert (status.status, status.failure.message) == ("cancelled", "changed my mind")


def test_a_compensation_that_gives_up_is_reported_and_the_rest_still_run(app, step, calls, settled):
    workflow = app.workflow("w").then(step("a"), compensate=step("undo_a"))
    undo_b = step("undo_b", OSError("no refunds"), max_attempts=2, backoff=[0])

    failure = settled(workflow.then(step("b", BROKEN), compensate=undo_b).dispatch()).failure

    assert calls == ["a", "b", "undo_b", "undo_b", "undo_a"]
    assert (failure.kind, failure.step) == ("compensation_failed", "b")
    assert "no refunds" in failure.message
    assert "broken" in failure.message


def test_a_compensated_run_cannot_be_continued(app, step, settled):
    workflow = app.workflow("w").max_cost_units(1).then(step("a"), compensate=step("undo"))
    run_id = workflow.then(step("b")).dispatch()
    settled(run_id)

    with pytest.raises(RunStateError, match="undone"):
        app.retry(run_id)
    with pytest.raises(RunStateError, match="undone"):
        app.raise_budget(run_id, max_cost_units=9)


def test_a_deadline_starts_the_compensation_and_does_not_cut_it_short(app, step, sandbox, settled):
    undo = step("undo", OSError("down"), None, backoff=[7200])
    workflow = app.workflow("w").must_complete_within(3600).then(step("a"), compensate=undo)
    run_id = workflow.wait_for_signal("x").dispatch()

    sandbox.advance(7200)
    assert settled(run_id).status == "compensating"
    sandbox.advance(7200)

    assert (settled(run_id).status, settled(run_id).failure.kind) == ("failed", "deadline_exceeded")


def test_cancel_ends_a_run_that_was_paused_while_compensating(app, step, settled):
    workflow = app.workflow("w").then(step("a"), compensate=step("undo")).wait_for_signal("x")
    settled(run_id := workflow.dispatch())
    app.cancel(run_id)
    app.pause(run_id)
    assert settled(run_id).status == "paused"

    app.cancel(run_id)

    assert settled(run_id).status == "cancelled"


def test_a_cancelled_attempt_returns_before_it_is_undone(app, step, calls):
    may_return = threading.Event()

    @app.step
    def charge(ctx):
        calls.append("began")
        eventually(lambda: ctx.cancelled)
        calls.append("noticed")
        may_return.wait(15)
        calls.append("charged")

    run_id = app.workflow("w").then(charge, compensate=step("refund")).dispatch()
    with Worker(app):
        eventually(lambda: calls)
        app.cancel(run_id)
        eventually(lambda: "noticed" in calls)
        assert "to return" in app.workflow_status(run_id).pending.message
        may_return.set()
        eventually(lambda: app.workflow_status(run_id).status == "cancelled")

    assert calls == ["began", "noticed", "charged", "refund"]
