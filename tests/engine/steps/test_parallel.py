import threading

import pytest

from reins import END, NonRetryableError, Worker
from reins.domain.definitions.steps import handlers


def test_branches_overlap_merge_in_declared_order_and_are_one_transition(app, settled, types):
    second_has_run = threading.Event()

    @app.step(cost_units=2)
    def first():
        return {"a": second_has_run.wait(15), "same": {"x": 1, "y": 2}}

    @app.step(cost_units=3)
    async def second():
        second_has_run.set()
        return {"b": 2, "same": {"y": 2, "x": 1}}

    run_id = app.workflow("w").max_transitions(1).parallel(first, second).dispatch()

    status = settled(run_id)
    assert list(status.state.items()) == [("a", True), ("same", {"x": 1, "y": 2}), ("b", 2)]
    assert (status.status, status.budget["cost_units"]) == ("completed", 5)
    assert types(run_id).count("StepCompleted") == 1


def test_branches_that_disagree_fail_the_run_and_store_nothing(app, step, settled):
    disagreements = [
        ({"k": 1}, {"k": 2}, "'k'"),
        ({"k": 1}, {"k": True}, "'k'"),
        ({"_drop": ["k"]}, {"k": 2}, "'k'"),
        ({"_next_step": END}, {"_next_step": "parallel"}, "'_next_step'"),
    ]
    for n, (left, right, key) in enumerate(disagreements):
        workflow = app.workflow("w").parallel(step(f"a{n}", left), step(f"b{n}", right))
        status = settled(workflow.dispatch({"k": 0}))
        assert (status.status, status.state) == ("failed", {"k": 0})
        assert status.failure.message == f"'a{n}' and 'b{n}' gave {key} different values."


def test_branches_may_drop_keys_and_jump(app, step, calls, settled):
    left, right = step("left", {"_drop": ["a"]}), step("right", {"_drop": ["a"], "_next_step": END})
    workflow = app.workflow("w").parallel(left, right).then(step("skipped"))

    status = settled(workflow.dispatch({"a": 1, "b": 2}))

    assert (status.status, status.state) == ("completed", {"b": 2})
    assert "skipped" not in calls


def test_no_branch_starts_unless_all_can_be_paid_for(app, step, calls, settled):
    workflow = app.workflow("w").max_cost_units(3).parallel(step("a"), step("b", cost_units=3))

    failure = settled(workflow.dispatch()).failure

    assert (failure.limit, failure.allowed, failure.needed, calls) == ("max_cost_units", 3, 4, [])


@pytest.mark.parametrize("order", [("grow", "shrink"), ("shrink", "grow")])
def test_the_state_limit_judges_the_merged_result_whichever_branch_ends_first(app, step, order):
    step("grow", {"new": "x" * 80})
    step("shrink", {"_drop": ["old"]})
    workflow = app.workflow("w").max_state_bytes(100).parallel(*order)
    fits, too_big = workflow.dispatch({"old": "x" * 80}), workflow.dispatch({"kept": "x" * 80})

    Worker(app, concurrency=1).run_until_idle()

    assert app.result(fits) == {"new": "x" * 80}
    assert app.workflow_status(too_big).failure.limit == "max_state_bytes"


def test_retry_keeps_a_finished_branch(app, step, calls):
    workflow = app.workflow("w").parallel(
        step("sound", {"a": 1}), step("flaky", NonRetryableError("down"), {"b": 2})
    )
    run_id = workflow.dispatch()
    Worker(app, concurrency=1).run_until_idle()

    app.retry(run_id)
    Worker(app).run_until_idle()

    assert app.result(run_id) == {"a": 1, "b": 2}
    assert calls == ["sound", "flaky", "flaky"]


def test_retry_runs_again_only_the_branches_that_disagreed(app, step, calls, settled):
    branches = step("a", {"k": 1}), step("b", {"k": 2}, {"k": 1}), step("c", {"other": 3})
    run_id = app.workflow("w").parallel(*branches).dispatch()
    assert settled(run_id).status == "failed"

    app.retry(run_id)

    assert settled(run_id).state == {"k": 1, "other": 3}
    assert sorted(calls) == ["a", "a", "b", "b", "c"]


def test_a_result_is_read_a_few_times_however_many_branches_there_are(
    app, step, settled, monkeypatch
):
    read, reads = handlers._update, []
    monkeypatch.setattr(handlers, "_update", lambda output: reads.append(output) or read(output))
    branches = [step(f"branch_{index}", {f"key_{index}": index}) for index in range(40)]

    status = settled(app.workflow("w").parallel(*branches).dispatch())

    assert list(status.state.values()) == list(range(40))
    assert len(reads) < 10 * 40


def test_a_value_that_several_branches_give_takes_room_once(app, step, settled):
    branches = [step(name, {"same": "x" * 80}) for name in "abcd"]

    status = settled(app.workflow("w").max_state_bytes(100).parallel(*branches).dispatch())

    assert (status.status, status.state) == ("completed", {"same": "x" * 80})
