from concurrent.futures import ThreadPoolExecutor

import cbor2
import pytest

from reins import (
    ArgumentError,
    BudgetExceededError,
    PayloadError,
    RunEndedError,
    RunNotFoundError,
    Worker,
)


@pytest.fixture
def refused(app):
    """Send a signal that must break a budget and leave no trace, and return the figures."""

    def refused(run_id, payload):
        before = app.history(run_id)
        with pytest.raises(BudgetExceededError) as refusal:
            app.signal(run_id, "go", payload, idempotency_key="once")
        assert app.history(run_id) == before
        assert app.workflow_status(run_id).status == "waiting_for_signal"
        return refusal.value.limit, refusal.value.allowed, refusal.value.needed

    return refused


def test_a_run_that_begins_with_a_wait_is_waiting_once_dispatched(app):
    status = app.workflow_status(app.workflow("w").wait_for_signal("go").dispatch())
    assert (status.status, status.current_step) == ("waiting_for_signal", "go")
    assert status.pending.signals == ("go",)


def test_a_payload_goes_under_its_key_or_is_merged(app, types):
    flow = app.workflow("w").wait_for_signal("a", "first").wait_for_signal("b")
    run_id = flow.wait_for_signal("c").wait_for_signal("d", result_key="last").dispatch({"x": 0})
    for name, payload in ("a", {"_any": 1}), ("b", {"x": 2}), ("c", None), ("d", None):
        app.signal(run_id, name, payload)
    assert app.result(run_id, 0) == {"x": 2, "first": {"_any": 1}, "last": None}
    assert types(run_id).count("Signaled") == types(run_id).count("StepCompleted") == 4


def test_signals_sent_before_any_worker_are_each_used_once_in_order(app, settle, noop):
    flow = app.workflow("w").then(noop)
    for key in "abc":
        flow = flow.wait_for_signal("go", key)
    run_id = flow.dispatch()
    for name, payload in ("go", 1), ("other", 0), ("go", 2):
        app.signal(run_id, name, payload)
    status = settle(run_id)
    assert (status.state, status.current_step) == ({"a": 1, "b": 2}, "go_3")


def test_a_repeated_key_is_a_no_op_on_that_run_even_after_its_end(app, types):
    flow = app.workflow("w").wait_for_signal("go", "a").wait_for_signal("go", "b")
    run_id, other = flow.dispatch(), flow.dispatch()
    for payload, key in (1, "k1"), (9, "k1"), (2, "k2"), (9, "k2"):
        app.signal(run_id, "go", payload, idempotency_key=key)
    assert app.result(run_id, 0) == {"a": 1, "b": 2}
    for key in None, "k3":
        with pytest.raises(RunEndedError):
            app.signal(run_id, "go", idempotency_key=key)
    assert types(run_id).count("Signaled") == 2

    app.signal(other, "go", 3, idempotency_key="k1")
    assert app.workflow_status(other).state == {"a": 3}


def test_signals_that_race_with_each_other_and_a_worker_are_all_used_once(app):
    @app.step
    def keep(state):
        seen = [*state["seen"], state["latest"]]
        return {"seen": seen} | ({"_next_step": "go"} if len(seen) < 24 else {})

    run_id = app.workflow("w").wait_for_signal("go", "latest").then(keep).dispatch({"seen": []})
    with Worker(app), ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: app.signal(run_id, "go", n // 2, f"k{n // 2}"), range(48)))
        assert sorted(app.result(run_id, 60)["seen"]) == list(range(24))


def test_a_signal_that_is_one_transition_too_many_is_rolled_back(app, run, noop, refused):
    status = run(app.workflow("w").max_transitions(1).then(noop).wait_for_signal("go"))
    assert refused(status.id, None) == ("max_transitions", 1, 2)


@pytest.mark.parametrize("result_key", [None, "text"])
def test_a_payload_too_big_is_rolled_back_and_a_later_one_accepted(app, refused, result_key):
    def payload(length):
        return "x" * length if result_key else {"text": "x" * length}

    limit = len(cbor2.dumps({"text": "x" * 30}))
    run_id = app.workflow("w").max_state_bytes(limit).wait_for_signal("go", result_key).dispatch()
    assert refused(run_id, payload(31)) == ("max_state_bytes", limit, limit + 1)
    app.signal(run_id, "go", payload(30), idempotency_key="once")
    assert app.result(run_id, 0) == {"text": "x" * 30}


def test_a_signal_into_too_wide_a_for_each_is_rolled_back(app, settle, noop, calls, refused):
    flow = app.workflow("w").max_for_each_items(2).wait_for_signal("go", "items")
    run_id = flow.for_each("items", noop, "out").dispatch()
    assert refused(run_id, [1, 2, 3]) == ("max_for_each_items", 2, 3)
    app.signal(run_id, "go", [1, 2])
    assert (settle(run_id).status, len(calls)) == ("completed", 2)


@pytest.mark.parametrize("limit", ["max_transitions", "max_cost_units", "max_started_workflows"])
def test_a_signal_stands_if_only_the_next_step_is_unaffordable(app, settle, noop, calls, limit):
    flow = getattr(app.workflow("w"), limit)(1).wait_for_signal("go", "items")
    if limit == "max_started_workflows":
        flow = flow.start_workflows("items", app.workflow("child").then(noop))
    run_id = flow.for_each("items", noop, "out").dispatch()
    app.signal(run_id, "go", [1, 2])
    status = settle(run_id)
    assert (status.failure.limit, status.failure.needed) == (limit, 2)
    assert (status.state, status.budget["transitions"], calls) == ({"items": [1, 2]}, 1, [])


@pytest.mark.parametrize(
    ("limit", "allowed"),
    [("max_transitions", 1), ("max_state_bytes", 10), ("max_for_each_items", 19)],
)
def test_a_buffered_signal_that_breaks_a_budget_fails_the_run(app, settle, noop, limit, allowed):
    flow = getattr(app.workflow("w"), limit)(allowed).then(noop).wait_for_signal("go", "items")
    run_id = flow.for_each("items", noop, "out").dispatch()
    app.signal(run_id, "go", [0] * 20)
    failure = settle(run_id).failure
    assert (failure.kind, failure.limit) == ("budget_exceeded", limit)


def test_a_signal_is_not_blamed_for_a_buffered_one_that_follows_it(app):
    flow = app.workflow("w").max_state_bytes(30).wait_for_signal("a").wait_for_signal("b")
    run_id = flow.dispatch()
    app.signal(run_id, "b", {"text": "x" * 50})
    app.signal(run_id, "a", {"fits": True})
    status = app.workflow_status(run_id)
    assert (status.state, status.failure.step) == ({"fits": True}, "b")


def test_a_signal_that_cannot_be_used_is_refused_up_front(app, noop, types):
    waiting = app.workflow("w").wait_for_signal("go").dispatch()
    early = app.workflow("w").then(noop).wait_for_signal("go").dispatch()
    for run_id in waiting, early:
        for payload in {"_next_step": "go"}, {"_x": 1}, [1], {"a": object()}:
            with pytest.raises(PayloadError):
                app.signal(run_id, "go", payload)
        for name in "g\0o", "", None:
            with pytest.raises(ArgumentError, match="name"):
                app.signal(run_id, name)
        assert types(run_id) == ["Dispatched"]
    with pytest.raises(RunNotFoundError):
        app.signal("00000000-0000-7000-8000-000000000000", "go")
