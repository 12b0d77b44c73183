from datetime import timedelta

import pytest
from pydantic import BaseModel, Field

from reins import END, BudgetExceededError, PayloadError, Reins, RunEndedError

HOUR = 3600


class Payment(BaseModel):
    cents: int = Field(gt=0)


@pytest.fixture
def reminding(app, step):
    workflow = app.workflow("w").wait_for_signal("paid", timeout=24 * HOUR, on_timeout="remind")
    return workflow.then(step("ship", {"_next_step": END})).then(step("remind"))


def test_a_timeout_goes_to_on_timeout_as_a_transition(reminding, sandbox, settled, calls):
    run_id = reminding.dispatch()
    sandbox.advance(23 * HOUR)
    status = settled(run_id)
    assert status.pending.until == status.created_at + timedelta(hours=24)

    sandbox.advance(HOUR)

    assert (settled(run_id).budget["transitions"], calls) == (2, ["remind"])


def test_a_signal_in_time_wins_however_late_the_run_goes_on(app, reminding, sandbox, calls):
    run_id = reminding.dispatch()
    app.pause(run_id)
    app.signal(run_id, "paid", {"cents": 5})
    sandbox.advance(48 * HOUR)

    app.resume(run_id)

    assert (sandbox.result(run_id), calls) == ({"cents": 5}, ["ship"])


def test_a_late_signal_loses_even_if_no_worker_saw_the_timeout(app, reminding, sandbox, calls):
    run_id = reminding.dispatch()
    sandbox.jump(25 * HOUR)

    app.signal(run_id, "paid", {"cents": 5})

    assert (sandbox.result(run_id), calls) == ({}, ["remind"])


def test_a_timeout_with_nowhere_to_go_fails_and_retry_waits_afresh(app, sandbox, settled):
    run_id = app.workflow("w").wait_for_signal("paid", timeout=HOUR).dispatch()
    sandbox.advance(HOUR)
    assert settled(run_id).failure.kind == "signal_timeout"
    with pytest.raises(RunEndedError):
        app.signal(run_id, "paid")

    app.retry(run_id)
    app.signal(run_id, "paid")

    assert settled(run_id).status == "completed"


def test_timeouts_that_loop_are_stopped_by_the_budget(app, sandbox, settled):
    workflow = app.workflow("w").max_transitions(3)
    run_id = workflow.wait_for_signal("paid", timeout=HOUR, on_timeout="paid").dispatch()

    sandbox.advance(10 * HOUR)

    assert (settled(run_id).failure.limit, settled(run_id).failure.needed) == ("max_transitions", 4)


def test_a_payload_that_the_model_rejects_raises_and_records_nothing(app, url, types):
    wait = app.workflow("w").wait_for_signal("first").wait_for_signal("paid", "p", model=Payment)
    early, waiting = wait.dispatch(), wait.dispatch()
    app.signal(waiting, "first")

    with Reins(url) as without_the_class:
        for sender in (app, without_the_class):
            for run_id in (early, waiting):
                before = types(run_id)
                with pytest.raises(PayloadError, match="cents"):
                    sender.signal(run_id, "paid", {"cents": 0})
                assert types(run_id) == before

    app.signal(waiting, "paid", Payment(cents=5))
    assert app.result(waiting, timeout=0) == {"p": {"cents": 5}}


def test_all_signals_are_awaited_in_any_order_as_one_transition(app):
    run_id = app.workflow("w").wait_for_signals(["legal", "finance"]).dispatch()
    app.signal(run_id, "finance", 1)
    app.signal(run_id, "finance", 2)
    assert app.workflow_status(run_id).pending.signals == ("legal",)

    app.signal(run_id, "legal", 3)

    status = app.workflow_status(run_id)
    assert (status.state, status.budget["transitions"]) == ({"legal": 3, "finance": 1}, 1)


def test_any_signal_ends_the_run_at_once_and_leaves_no_timer(app, sandbox, types):
    workflow = app.workflow("w").wait_for_signals(["yes", "no"], "any", "answer", timeout=HOUR)
    run_id, bystander = workflow.dispatch(), app.workflow("idle").wait_for_signal("x").dispatch()

    app.signal(run_id, "no", "sorry")

    assert app.result(run_id, timeout=0) == {"answer": {"no": "sorry"}}
    before = sandbox.now()
    with pytest.raises(TimeoutError):
        sandbox.result(bystander)  # This skips to every timer that there is.
    assert sandbox.now() - before < timedelta(minutes=30)
    assert types(run_id) == ["Dispatched", "Signaled", "StepCompleted", "Completed"]


def test_any_takes_the_oldest_signal_and_keeps_the_others(app):
    workflow = app.workflow("w").wait_for_signal("go").wait_for_signals(["a", "b"], "any", "first")
    run_id = workflow.wait_for_signals(["a", "b"], "any", "second").dispatch()
    for name in ("b", "a", "go"):
        app.signal(run_id, name)

    assert app.result(run_id, timeout=0) == {"first": {"b": None}, "second": {"a": None}}


def test_the_last_of_several_signals_is_refused_if_a_smaller_one_would_fit(app):
    run_id = app.workflow("w").max_state_bytes(50).wait_for_signals(["a", "b"]).dispatch()
    app.signal(run_id, "a", "x" * 30)

    with pytest.raises(BudgetExceededError):
        app.signal(run_id, "b", "x" * 30)
    app.signal(run_id, "b")

    assert app.workflow_status(run_id).status == "completed"


def test_an_earlier_signal_that_can_never_fit_fails_the_run(app):
    run_id = app.workflow("w").max_state_bytes(50).wait_for_signals(["a", "b"]).dispatch()
    app.signal(run_id, "a", "x" * 60)

    app.signal(run_id, "b")

    assert app.workflow_status(run_id).failure.limit == "max_state_bytes"


@pytest.mark.parametrize(("mode", "told"), [("all", "'a' and 'b'"), ("any", "'a' or 'b'")])
def test_the_status_says_whether_one_signal_would_do(app, mode, told):
    run_id = app.workflow("w").wait_for_signals(["a", "b"], mode).dispatch()

    assert app.workflow_status(run_id).pending.message == f"Waiting for the signal {told}."
