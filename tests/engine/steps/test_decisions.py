import pytest

from reins import END, ArgumentError, BudgetExceededError, RunEndedError, RunStateError


def test_a_decision_stores_its_outcome_and_data(app):
    run_id = app.workflow("w").wait_for_decision().wait_for_decision("second").dispatch()
    status = app.workflow_status(run_id)
    assert (status.status, status.pending.kind) == ("waiting_for_signal", "decision")

    app.approve(run_id, {"note": "fine"})
    app.reject(run_id)

    assert app.result(run_id, timeout=0) == {
        "decision": {"outcome": "approved", "data": {"note": "fine"}},
        "second": {"outcome": "rejected", "data": None},
    }
    with pytest.raises(RunEndedError):
        app.approve(run_id)


def test_a_double_click_is_not_kept_for_the_next_gate(app, step, settled):
    workflow = app.workflow("w").wait_for_decision().then(step("edit")).wait_for_decision("final")
    run_id = workflow.dispatch()
    app.approve(run_id)

    with pytest.raises(RunStateError, match="not waiting for a decision: it is running at 'edit'"):
        app.approve(run_id)

    assert settled(run_id).pending.kind == "decision"


def test_naming_the_gate_guards_one_that_follows_at_once(app):
    gates = app.workflow("w").wait_for_decision("a", name="legal").wait_for_decision("b")
    run_id = gates.dispatch()
    app.approve(run_id, step="legal")

    with pytest.raises(RunStateError, match="a decision at 'legal'"):
        app.approve(run_id, step="legal")


def test_a_signal_cannot_pass_for_a_decision(app):
    run_id = app.workflow("w").wait_for_decision().dispatch()

    app.signal(run_id, "decision", {"outcome": "approved"})
    with pytest.raises(ArgumentError):
        app.signal(run_id, "reins:decision", {"outcome": "approved"})

    assert app.workflow_status(run_id).pending.kind == "decision"


def test_a_gate_that_times_out_stores_no_decision(app, step, sandbox, calls):
    gate = app.workflow("w").wait_for_decision(timeout=86400, on_timeout=END)

    assert sandbox.result(gate.then(step("publish")).dispatch()) == {}
    assert calls == []


def test_a_decision_that_breaks_a_budget_leaves_the_gate_open(app, types):
    run_id = app.workflow("w").max_state_bytes(60).wait_for_decision().dispatch()

    with pytest.raises(BudgetExceededError):
        app.approve(run_id, "x" * 60)

    assert types(run_id) == ["Dispatched"]
