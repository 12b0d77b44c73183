import pytest

from reins import DefinitionError, RunFailedError

NOT_YET, DONE = {"done": False}, {"done": True}


def test_a_loop_goes_back_until_its_key_is_true_and_each_check_is_a_transition(
    app, step, calls, settled
):
    draft = step("draft", None, NOT_YET, DONE)
    workflow = app.workflow("w").then(draft).repeat_until("draft", "done", max_iterations=3)

    status = settled(workflow.then(step("publish")).dispatch())

    assert calls == ["draft", "draft", "draft", "publish"]
    assert (status.budget["transitions"], status.budget["cost_units"]) == (7, 4)


def test_a_loop_fails_at_max_iterations(app, step, calls, settled):
    workflow = app.workflow("w").then(step("draft")).repeat_until("draft", "done", max_iterations=3)

    assert settled(workflow.dispatch()).failure.kind == "max_iterations"
    assert len(calls) == 3


def test_retry_gives_a_loop_fresh_iterations(app, step, settled):
    draft = step("draft", NOT_YET, NOT_YET, DONE)
    run_id = app.workflow("w").then(draft).repeat_until("draft", "done", 2).dispatch()
    assert settled(run_id).status == "failed"

    app.retry(run_id)

    assert settled(run_id).status == "completed"


def test_an_inner_loop_counts_afresh_each_time_round(app, step, calls, settled):
    inner, outer = step("inner", NOT_YET, DONE, NOT_YET, DONE), step("outer", None, {"over": 1})
    workflow = app.workflow("w").then(inner).repeat_until("inner", "done", 2)

    status = settled(workflow.then(outer).repeat_until("inner", "over", 2).dispatch())

    assert status.status == "completed"
    assert calls == ["inner", "inner", "outer"] * 2


def test_a_loop_with_no_handler_is_stopped_by_its_budget(app, settled):
    workflow = app.workflow("w").max_transitions(450).delay(0).repeat_until("delay", "never")

    status = settled(workflow.dispatch())

    assert (status.failure.limit, status.budget["transitions"]) == ("max_transitions", 450)


def test_a_long_loop_uses_every_buffered_signal_without_waiting_for_a_timeout(app, settled):
    workflow = app.workflow("w").wait_for_signal("tick", timeout=3600).repeat_until("tick", "done")
    run_id = workflow.dispatch()
    app.pause(run_id)
    for _ in range(55):
        app.signal(run_id, "tick")
    app.signal(run_id, "tick", DONE)

    app.resume(run_id)

    assert settled(run_id).status == "completed"


def test_a_start_after_many_instant_steps_still_has_its_input_checked(app, sandbox):
    child, workflow = app.workflow("child").delay(0), app.workflow("w").delay(60)
    for _ in range(99):
        workflow = workflow.delay(0)
    run_id = workflow.start_workflows("missing", child).dispatch()

    with pytest.raises(RunFailedError, match="missing state key"):
        sandbox.result(run_id)


def test_a_loop_must_lead_back_to_an_earlier_step(app):
    with pytest.raises(DefinitionError, match=r"repeat_until\(\).*no earlier step named 'draft'"):
        app.workflow("w").delay(1).repeat_until("draft", "done")
