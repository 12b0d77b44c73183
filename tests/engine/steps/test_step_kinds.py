import asyncio
from datetime import timedelta
from uuid import UUID, uuid4

import pytest

from reins import END, NonRetryableError, Reins, Worker
from reins.testing import Sandbox


@pytest.fixture
def doubling(app):
    @app.step
    def double(state):
        if (item := state.get("item", state.get("agent_task"))) is None:
            raise NonRetryableError("nothing to double")
        return {"double": 2 * item}

    return app.workflow("doubling").then(double)


def test_steps_are_named_after_their_handlers_and_numbered_when_repeated(app, run, noop, calls):
    status = run(app.workflow("w").then(noop).then(noop).then(noop, name="last").then(noop))
    assert calls == ["noop", "noop_2", "last", "noop_3"]
    assert [e.step for e in app.history(status.id) if e.type == "StepCompleted"] == calls


def test_a_step_can_jump_ahead_and_end_the_run(app, run, noop, calls):
    jump = app.step(lambda state: {"_next_step": state["to"], "jumped": True}, name="jump")
    flow = app.workflow("w").then(jump).then(noop, name="a").then(noop, name="b")
    assert run(flow, {"to": END}).state == {"to": END, "jumped": True}
    assert calls == []
    assert run(flow, {"to": "b"}).status == "completed"
    assert calls == ["b"]


def test_drop_removes_keys_whether_or_not_they_are_there(app, run):
    tidy = app.step(lambda: {"_drop": ["a", "never"], "c": 3}, name="tidy")
    assert run(app.workflow("w").then(tidy), {"a": 1, "b": 2}).state == {"b": 2, "c": 3}


def test_items_run_together_and_their_outputs_keep_item_order(app, run):
    turns = [asyncio.Event() for _ in range(8)]
    turns[-1].set()

    @app.step(timeout=30, max_attempts=1)
    async def last_first(item, index):
        await turns[index].wait()
        turns[index - 1].set()
        return index, item

    status = run(app.workflow("w").for_each("items", last_first, "out"), {"items": [*"abcdefgh"]})
    assert status.state["out"] == [[index, item] for index, item in enumerate("abcdefgh")]


def test_no_items_give_an_empty_list(app, run, noop, doubling):
    flow = app.workflow("w").for_each("items", noop, "out").start_workflows("items", doubling)
    status = run(flow.wait_for_workflows(), {"items": []})
    assert status.state == {
        "items": [],
        "out": [],
        "started_workflow_ids": [],
        "workflow_results": [],
    }
    assert (status.budget["transitions"], status.budget["cost_units"]) == (3, 0)


def test_an_items_output_is_only_data_and_may_replace_the_items(app, run):
    wrap = app.step(lambda item: {"_next_step": item}, name="wrap")
    status = run(app.workflow("w").for_each("items", wrap, "items"), {"items": ["x"]})
    assert status.state == {"items": [{"_next_step": "x"}]}


def test_a_missing_key_or_a_non_list_fails_the_run(app, run, noop, calls, doubling):
    start = app.workflow("w")
    for flow in (
        start.for_each("things", noop, "out"),
        start.start_workflows("things", doubling),
        start.wait_for_workflows("things"),
    ):
        for state in {}, {"things": "abc"}, {"things": {1}}, {"things": {"a": 10**5000}}:
            failure = run(flow, state).failure
            assert failure.kind == "step_failed"
            assert "'things'" in failure.message
    assert calls == []


def test_only_the_item_that_failed_is_tried_again(app, run):
    attempts = []

    @app.step(backoff=[0])
    def picky(item, ctx):
        attempts.append(item)
        assert ctx.attempt >= item

    flow = app.workflow("w").for_each("items", picky, "out")
    assert run(flow, {"items": [1, 3, 2]}).budget["cost_units"] == 3
    assert sorted(attempts) == [1, 2, 2, 3, 3, 3]

    status = run(flow, {"items": [1, 4]})
    assert (status.failure.step, status.failure.error_type) == ("picky", "AssertionError")
    assert "out" not in status.state


def test_a_delay_is_a_timer_that_holds_no_worker(app, url, noop, calls):
    with Sandbox(app, url) as sandbox:
        run_id = app.workflow("w").delay(timedelta(days=1)).then(noop).dispatch()
        sandbox.advance(timedelta(hours=23))
        status = app.workflow_status(run_id)
        assert (status.status, status.current_step, calls) == ("running", "delay", [])
        assert status.pending.until == status.created_at + timedelta(days=1)
        sandbox.advance(timedelta(hours=1))
        assert app.workflow_status(run_id).status == "completed"


def test_a_running_worker_ends_a_delay_and_never_early(app, noop):
    with Worker(app):
        run_id = app.workflow("w").delay(0.2).then(noop).dispatch()
        app.result(run_id, 30)
    status = app.workflow_status(run_id)
    assert status.ended_at - status.created_at >= timedelta(seconds=0.2)


def test_children_are_runs_of_their_own_and_results_keep_id_order(app, run, doubling):
    flow = app.workflow("w").start_workflows("items", doubling).wait_for_workflows()
    status = run(flow, {"items": [3, 1, 2]})
    assert status.state["workflow_results"] == [{"item": n, "double": 2 * n} for n in (3, 1, 2)]
    children = [app.workflow_status(each) for each in status.state["started_workflow_ids"]]
    assert [child.state for child in children] == status.state["workflow_results"]
    assert {(child.name, child.parent_id) for child in children} == {("doubling", status.id)}


def test_agents_are_children_under_other_keys(app, run, doubling):
    status = run(
        app.workflow("w").start_agents("items", doubling).wait_for_agents(), {"items": [4]}
    )
    assert list(status.state) == ["items", "agent_workflow_ids", "agent_results"]
    assert status.state["agent_results"] == [{"agent_task": 4, "double": 8}]


def test_a_child_can_inherit_the_state_under_its_item(app, run, noop):
    child = app.workflow("child").then(noop)
    flow = app.workflow("w").start_workflows("items", child, "ids", "job", inherit_state=True)
    status = run(flow.wait_for_workflows("ids", "out"), {"items": [1], "job": "old", "x": 2})
    assert status.state["out"] == [{"items": [1], "job": 1, "x": 2}]


def countdown(app):
    @app.step
    def split(state):
        return {"next": [state["item"] - 1] if state["item"] else []}

    flow = app.workflow("countdown").then(split).start_workflows("next", "countdown")
    return app.register(flow.wait_for_workflows())


def test_a_child_given_by_name_allows_recursion(app, run):
    state = run(countdown(app), {"item": 2}).state
    assert state["workflow_results"][0]["workflow_results"][0]["item"] == 0


def test_results_that_nest_without_end_are_refused_while_they_can_be_read(sqlite_url):
    with Reins(sqlite_url) as app:
        run_id = countdown(app).dispatch({"item": 205})
        Worker(app).run_until_idle()
        failure = app.workflow_status(run_id).failure
        assert failure
        assert any(
            "limit of 100" in app.workflow_status(row.id).failure.message
            for row in app.list_workflows(status="failed")
        )


def test_an_unknown_child_fails_the_run_by_name(app, run):
    status = run(app.workflow("w").start_workflows("items", "nobody"), {"items": [1]})
    assert "'nobody'" in status.failure.message


def test_a_wait_fails_as_soon_as_a_child_does_and_says_which_and_why(app, run, doubling):
    child = doubling.wait_for_signal("never")
    flow = app.workflow("w").start_workflows("items", child).wait_for_workflows()
    status = run(flow, {"items": [1, None]})
    waiting, failed = status.state["started_workflow_ids"]
    assert failed in status.failure.message
    assert "nothing to double" in status.failure.message

    app.signal(waiting, "never")
    assert app.result(waiting, 0) == {"item": 1, "double": 2}


def test_any_runs_can_be_waited_for_even_twice_or_after_their_end(app, run, settle):
    other = app.workflow("other").wait_for_signal("go")
    ended, waiting = other.dispatch(), other.dispatch()
    app.signal(ended, "go", {"n": 1})
    status = run(app.workflow("w").wait_for_workflows("ids"), {"ids": [waiting, UUID(ended)] * 2})
    assert status.status == "waiting_for_workflows"
    assert set(status.pending.workflow_ids) == {waiting}

    app.signal(waiting, "go", {"n": 2})
    assert settle(status.id).state["workflow_results"] == [{"n": 2}, {"n": 1}] * 2


def test_a_wait_for_what_is_no_run_fails(app, run):
    for stranger in str(uuid4()), "not-an-id":
        status = run(app.workflow("w").wait_for_workflows("ids"), {"ids": [stranger]})
        assert stranger in status.failure.message
