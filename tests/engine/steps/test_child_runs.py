import pytest

from reins import END, NonRetryableError


@pytest.fixture
def child(app):
    """A run that waits to be told whether to succeed."""

    @app.step
    def finish(state):
        if not state["ok"]:
            raise NonRetryableError("no good")

    return app.workflow("child").wait_for_signal("go", "ok").then(finish)


@pytest.fixture
def family(app, child, settled):
    def dispatch(count, **options):
        workflow = app.workflow("parent").start_workflows("items", child)
        run_id = workflow.wait_for_workflows(**options).dispatch({"items": [*range(count)]})
        return run_id, settled(run_id).state["started_workflow_ids"]

    return dispatch


def test_run_workflow_hands_over_the_state_and_stores_the_final_one(app, step, settled):
    child = app.workflow("child").delay(0).then(step("add", {"b": 2}))
    workflow = app.workflow("parent").max_transitions(1).run_workflow(child, "outcome")

    status = settled(workflow.dispatch({"a": 1}))

    assert (status.status, status.state) == ("completed", {"a": 1, "outcome": {"a": 1, "b": 2}})
    assert (status.budget["started_workflows"], status.budget["cost_units"]) == (1, 0)


def test_run_workflow_starts_no_child_that_a_budget_cannot_pay_for(app, settled):
    child = app.workflow("child").delay(0)
    twice = app.workflow("parent").run_workflow(child, "a").run_workflow(child, "b")
    for limit in ("max_started_workflows", "max_transitions"):
        status = settled(getattr(twice, limit)(1).dispatch())
        assert (status.failure.limit, status.failure.needed) == (limit, 2)
        assert len([*app.list_workflows(parent_id=status.id)]) == 1


def test_run_workflow_waits_and_then_fails_naming_the_child_and_why(app, child, settled):
    run_id = app.workflow("parent").run_workflow(child, "outcome").dispatch()
    status = settled(run_id)
    (child_id,) = status.pending.workflow_ids
    assert status.status == "waiting_for_workflows"

    app.signal(child_id, "go", False)

    failure = settled(run_id).failure
    assert (failure.kind, failure.message) == ("child_failed", f"Run {child_id} failed: no good")


def test_recursion_is_refused_before_its_results_nest_too_deep_to_read(app, settled):
    @app.step
    def descend(state):
        return {"items": [state["item"] - 1]} if state["item"] else {"_next_step": END}

    nested = app.workflow("nested").then(descend).start_workflows("items", "nested")
    run_id = app.register(nested.wait_for_workflows()).dispatch({"item": 52})

    assert "nested deeper than the limit of 100" in settled(run_id).failure.message


def test_a_used_key_yields_the_existing_run_and_is_not_counted(app, child, settled):
    earlier = child.idempotency_key("a").dispatch()
    workflow = app.workflow("parent").max_started_workflows(1)
    items = [{"id": "a"}, {"id": 7}, {"id": 7}]

    status = settled(
        workflow.start_workflows("items", child, key_field="id").dispatch({"items": items})
    )

    assert status.state["started_workflow_ids"] == [earlier, app.find_run("7"), app.find_run("7")]
    assert (status.status, status.budget["started_workflows"]) == ("completed", 1)


def test_a_key_that_the_step_before_used_yields_the_same_child(app, child, settled):
    workflow = app.workflow("parent").start_workflows("items", child, "first", key_field="id")
    workflow = workflow.start_workflows("items", child, "second", key_field="id")

    status = settled(workflow.dispatch({"items": [{"id": "k"}]}))

    assert status.state["first"] == status.state["second"] == [app.find_run("k")]


def test_parents_that_race_for_one_key_share_one_child(app, child, settled):
    parent = app.workflow("parent").start_workflows("items", child, key_field="id")
    run_ids = [parent.wait_for_workflows().dispatch({"items": [{"id": "k"}]}) for _ in range(5)]
    settled(run_ids[0])

    app.signal(app.find_run("k"), "go", True)

    statuses = [settled(run_id) for run_id in run_ids]
    assert {status.status for status in statuses} == {"completed"}
    assert sum(status.budget["started_workflows"] for status in statuses) == 1


def test_keyed_children_start_all_or_none(app, child, settled):
    workflow = app.workflow("parent").max_started_workflows(1)
    workflow = workflow.start_workflows("items", child, key_field="id")

    unkeyed = settled(workflow.dispatch({"items": [{"id": "a"}, {}]}))
    too_many = settled(workflow.dispatch({"items": [{"id": "a"}, {"id": "b"}]}))

    assert "key_field 'id' of item 1" in unkeyed.failure.message
    assert (too_many.failure.limit, too_many.failure.needed) == ("max_started_workflows", 2)
    assert app.find_run("a") is None


def test_a_run_that_would_wait_for_itself_fails(app, child, settled):
    workflow = app.workflow("parent").start_workflows("items", child, key_field="id")
    workflow = workflow.wait_for_workflows().idempotency_key("me")

    status = settled(workflow.dispatch({"items": [{"id": "me"}]}))

    assert "cannot wait for itself" in status.failure.message


def test_first_success_outlasts_a_failure_and_cancels_the_other_children(app, family, settled):
    run_id, children = family(3, mode="first_success", select=["item", "absent"])
    app.signal(children[0], "go", False)
    assert settled(run_id).pending.workflow_ids == tuple(children[1:])

    app.signal(children[2], "go", True)

    assert settled(run_id).state["workflow_results"] == [{"item": 2}]
    assert settled(children[1]).status == "cancelled"


def test_a_quorum_of_children_is_listed_in_the_order_of_their_ids(app, family, settled):
    run_id, children = family(3, mode="quorum", quorum=2, select=["item"])
    for child_id in (children[2], children[0]):
        app.signal(child_id, "go", True)
        settled(child_id)

    assert settled(run_id).state["workflow_results"] == [{"item": 0}, {"item": 2}]


def test_a_quorum_out_of_reach_fails_the_parent_and_leaves_its_children(app, family, settled):
    run_id, children = family(3, mode="quorum", quorum=2)
    app.signal(children[0], "go", False)
    app.cancel(children[1])

    assert settled(run_id).failure.kind == "child_failed"
    assert settled(children[2]).status == "waiting_for_signal"


def test_best_effort_waits_for_every_child(app, family, settled):
    run_id, children = family(2, mode="best_effort", failures_key="errors")
    app.signal(children[1], "go", True)
    assert settled(run_id).status == "waiting_for_workflows"

    app.cancel(children[0], "obsolete")

    state = settled(run_id).state
    assert state["workflow_results"] == [{"item": 1, "ok": True}]
    assert [e["message"] for e in state["errors"]] == [f"Run {children[0]} was cancelled: obsolete"]


def test_a_run_that_is_not_the_waiters_child_is_never_cancelled_by_it(app, child, settled):
    winner, stranger = child.dispatch(), child.dispatch()
    waiter = app.workflow("w").wait_for_workflows("ids", mode="first_success")
    run_id = waiter.dispatch({"ids": [stranger, winner]})

    app.signal(winner, "go", True)

    assert settled(run_id).status == "completed"
    assert settled(stranger).status == "waiting_for_signal"


def test_select_keeps_large_children_within_the_parents_state_limit(app, step, settled):
    child = app.workflow("child").then(step("write", {"draft": "x" * 1000, "score": 9}))
    parent = app.workflow("parent").max_state_bytes(300).start_agents("items", child)

    whole = settled(parent.wait_for_agents().dispatch({"items": [1]}))
    selected = settled(parent.wait_for_agents(select=["score"]).dispatch({"items": [1]}))

    assert whole.failure.limit == "max_state_bytes"
    assert selected.state["agent_results"] == [{"score": 9}]
