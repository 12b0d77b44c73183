import threading

import cbor2
import pytest

from reins import BudgetExceededError, Reins, RunFailedError, Worker
from support.waiting import eventually


def size(state):
    return len(cbor2.dumps(state))


def figures(carrier):
    return carrier.limit, carrier.allowed, carrier.needed


def test_the_first_workflow_reports_its_usage(app, run):
    @app.step
    def plan(state):
        return {"tasks": ["a", "b"]}

    @app.step(cost_units=3)
    async def research(state, item):
        return f"{item}{state['brief']}"

    flow = app.workflow("w").version("v2").max_transitions(20).max_cost_units(40)
    flow = flow.then(plan).for_each("tasks", research, "results").idempotency_key("k")
    status = run(flow, {"brief": 42})

    assert status.status == "completed"
    assert status.state == {"brief": 42, "tasks": ["a", "b"], "results": ["a42", "b42"]}
    assert (status.definition_version, status.idempotency_key) == ("v2", "k")
    assert status.definition_hash == flow.definition_hash
    assert status.budget == {
        "max_transitions": 20,
        "max_cost_units": 40,
        "transitions": 2,
        "cost_units": 7,
        "started_workflows": 0,
        "public_state_bytes": size(status.state),
    }


def test_transitions_may_reach_the_limit_and_not_pass_it(app, run, noop, calls, types):
    flow = app.workflow("w").then(noop, name="a").delay(0).then(noop, name="b")
    assert run(flow.max_transitions(3)).status == "completed"

    calls.clear()
    status = run(flow.max_transitions(2))
    assert calls == ["a"]
    assert (status.status, status.budget["transitions"]) == ("failed", 2)
    assert (status.failure.kind, status.failure.step) == ("budget_exceeded", "b")
    assert figures(status.failure) == ("max_transitions", 2, 3)
    assert figures(app.history(status.id)[-1]) == ("max_transitions", 2, 3)
    assert types(status.id)[-2:] == ["StepCompleted", "BudgetExceeded"]
    with pytest.raises(RunFailedError, match="max_transitions allows 2, and it needs 3"):
        app.result(status.id)


def test_each_visit_of_a_runaway_loop_is_a_transition(app, run):
    @app.step
    def again(state):
        return {"turns": state["turns"] + 1, "_next_step": "again"}

    status = run(app.workflow("w").max_transitions(7).then(again), {"turns": 0})
    assert status.state == {"turns": 7}
    assert figures(status.failure) == ("max_transitions", 7, 8)


def test_failed_attempts_are_neither_transitions_nor_cost(app, run):
    @app.step(cost_units=2, backoff=[0])
    def flaky(ctx):
        assert ctx.attempt == 3

    status = run(app.workflow("w").max_transitions(1).max_cost_units(2).then(flaky))
    assert status.status == "completed"
    assert (status.budget["transitions"], status.budget["cost_units"]) == (1, 2)


def test_a_delay_is_entered_with_no_transition_left_and_refused_at_its_end(app, run, noop):
    flow = app.workflow("w").max_transitions(1).then(noop)
    assert run(flow.delay(3600)).pending.kind == "timer"
    assert figures(run(flow.delay(0)).failure) == ("max_transitions", 1, 2)


def test_no_item_or_child_starts_without_a_transition_left(app, run, noop, calls):
    flow = app.workflow("w").max_transitions(1).delay(0)
    child = app.workflow("child").then(noop)
    for last in flow.for_each("items", noop, "out"), flow.start_workflows("items", child):
        assert figures(run(last, {"items": [1]}).failure) == ("max_transitions", 1, 2)
    assert calls == []
    assert list(app.list_workflows(name="child")) == []


@pytest.mark.parametrize(
    ("limit", "needed"), [("max_for_each_items", 4), ("max_cost_units", 12)], ids=str
)
def test_a_for_each_starts_all_its_items_or_none(app, run, noop, calls, limit, needed):
    flow = app.workflow("w").for_each("items", noop, "out", cost_units=3)
    state = {"items": [1, 2, 3, 4]}

    refused = run(getattr(flow, limit)(needed - 1), state)
    assert figures(refused.failure) == (limit, needed - 1, needed)
    assert (calls, refused.state, refused.budget["cost_units"]) == ([], state, 0)

    fitting = run(getattr(flow, limit)(needed), state)
    assert (fitting.status, len(calls)) == ("completed", 4)
    assert (fitting.budget["transitions"], fitting.budget["cost_units"]) == (1, 12)


def test_the_item_limit_is_for_each_step_and_not_their_sum(app, run, noop):
    flow = app.workflow("w").max_for_each_items(2)
    flow = flow.for_each("items", noop, "a").for_each("items", noop, "b")
    assert run(flow, {"items": [1, 2]}).status == "completed"


def test_a_step_that_cannot_be_paid_for_never_starts(app, run, noop, calls):
    flow = app.workflow("w").then(noop, name="a", cost_units=2).then(noop, name="b", cost_units=3)
    status = run(flow.max_cost_units(4))
    assert calls == ["a"]
    assert figures(status.failure) == ("max_cost_units", 4, 5)
    assert (status.budget["transitions"], status.budget["cost_units"]) == (1, 2)
    assert run(flow.max_cost_units(5)).status == "completed"


def test_free_steps_waits_and_starts_run_on_a_spent_budget(app, run, noop):
    child = app.workflow("child").then(noop, cost_units=9)
    flow = app.workflow("w").max_cost_units(1).then(noop).then(noop, cost_units=0).delay(0)
    status = run(flow.start_workflows("items", child).wait_for_workflows(), {"items": [1]})
    assert status.status == "completed"
    assert (status.budget["transitions"], status.budget["cost_units"]) == (5, 1)


def test_a_run_keeps_the_cost_that_it_was_dispatched_with(app, url, noop):
    run_id = app.workflow("w").max_cost_units(1).then(noop).dispatch()
    with Reins(url) as deployed:
        deployed.step(lambda: None, name="noop", cost_units=50)
        Worker(deployed).run_until_idle()
    status = app.workflow_status(run_id)
    assert (status.status, status.budget["cost_units"]) == ("completed", 1)


@pytest.mark.parametrize("length", [23, 24, 256])
def test_a_result_that_makes_the_state_too_big_is_not_stored_or_charged(app, run, types, length):
    result = {"text": "é" * length, "numbers": [1.5, None, -(2**70)]}
    flow = app.workflow("w").then(app.step(lambda: result, name="write"))
    needed = size({"kept": 1} | result)
    assert run(flow.max_state_bytes(needed), {"kept": 1}).status == "completed"

    status = run(flow.max_state_bytes(needed - 1), {"kept": 1})
    assert figures(status.failure) == ("max_state_bytes", needed - 1, needed)
    assert status.state == {"kept": 1}
    assert (status.budget["transitions"], status.budget["cost_units"]) == (0, 0)
    assert types(status.id).count("AttemptStarted") == 1
    assert "é" not in repr(app.history(status.id))


def test_steering_keys_and_dropped_keys_take_no_room(app, run):
    swap = app.step(lambda: {"b": "y" * 50, "_drop": ["a"], "_next_step": "delay"}, name="swap")
    flow = app.workflow("w").max_state_bytes(size({"a": "x" * 50})).then(swap).delay(0)
    assert run(flow, {"a": "x" * 50}).state == {"b": "y" * 50}


@pytest.mark.parametrize("count", [0, 3, 24])
def test_the_outputs_of_a_for_each_fit_to_the_byte(app, run, count):
    echo = app.step(lambda item: "x" * item, name="echo")
    flow, state = app.workflow("w").for_each("items", echo, "out"), {"items": [5] * count}
    needed = size(state | {"out": ["xxxxx"] * count})
    assert run(flow.max_state_bytes(needed), state).budget["public_state_bytes"] == needed

    status = run(flow.max_state_bytes(needed - 1), state)
    assert figures(status.failure) == ("max_state_bytes", needed - 1, needed)
    assert status.state == state


def test_a_for_each_stops_as_soon_as_its_outputs_are_too_big(app):
    started = []

    @app.step
    def write(item):
        started.append(item)
        return "x" * 1000

    flow = app.workflow("w").max_state_bytes(2500).for_each("items", write, "out")
    run_id = flow.dispatch({"items": list(range(50))})
    Worker(app, concurrency=1).run_until_idle()
    status = app.workflow_status(run_id)
    assert (status.failure.limit, status.budget["cost_units"]) == ("max_state_bytes", 2)
    assert started == [0, 1, 2]


def test_an_initial_state_that_is_too_big_makes_no_run_and_uses_no_key(app, noop):
    state = {"text": "x" * 100}
    flow = app.workflow("w").then(noop).idempotency_key("k")
    with pytest.raises(BudgetExceededError) as refusal:
        flow.max_state_bytes(size(state) - 1).dispatch(state)
    assert figures(refusal.value) == ("max_state_bytes", size(state) - 1, size(state))
    assert (app.find_run("k"), list(app.list_workflows())) == (None, [])
    assert flow.max_state_bytes(size(state)).dispatch(state) == app.find_run("k")


def test_started_runs_are_summed_and_a_group_starts_whole_or_not_at_all(app, run, noop):
    child = app.workflow("child").then(noop)
    flow = app.workflow("w").start_workflows("two", child).start_agents("three", child)
    state = {"two": [1, 2], "three": [1, 2, 3]}
    assert run(flow.max_started_workflows(5), state).budget["started_workflows"] == 5

    status = run(flow.max_started_workflows(4), state)
    assert figures(status.failure) == ("max_started_workflows", 4, 5)
    assert status.budget["started_workflows"] == 2
    assert [row.status for row in app.list_workflows(parent_id=status.id)] == ["completed"] * 2


def test_no_child_starts_if_the_ids_would_not_fit_the_state(app, run, noop):
    child = app.workflow("child").then(noop)
    flow = app.workflow("w").max_state_bytes(60).start_workflows("items", child)
    assert run(flow, {"items": [1, 2]}).failure.limit == "max_state_bytes"
    assert list(app.list_workflows(name="child")) == []


def test_no_child_starts_if_one_is_over_its_own_state_budget(app, run, noop):
    child = app.workflow("child").max_state_bytes(20).then(noop)
    status = run(app.workflow("w").start_workflows("items", child), {"items": [1, "x" * 30]})
    assert status.status == "failed"
    assert "max_state_bytes" in status.failure.message
    assert list(app.list_workflows(name="child")) == []


def test_the_results_of_children_count_against_the_parents_state(app, run):
    child = app.workflow("child").then(app.step(lambda: {"text": "x" * 500}, name="write"))
    flow = app.workflow("w").max_state_bytes(400).start_workflows("items", child)
    status = run(flow.wait_for_workflows(), {"items": [1]})
    assert status.failure.limit == "max_state_bytes"
    assert "workflow_results" not in status.state


def test_an_item_is_charged_when_it_completes(app):
    release = threading.Event()
    hold = app.step(lambda item: item or release.wait(60), name="hold", cost_units=2)
    run_id = app.workflow("w").for_each("items", hold, "out").dispatch({"items": [1, 0, 1]})
    with Worker(app):
        eventually(lambda: app.workflow_status(run_id).budget["cost_units"] == 4)
        assert app.workflow_status(run_id).budget["transitions"] == 0
        release.set()
        assert app.result(run_id, 30)["out"] == [1, True, 1]
