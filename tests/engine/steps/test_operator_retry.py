import pytest

from reins import NonRetryableError, RunStateError
from reins.workers.engine.outside_news import OutsideNews


@pytest.fixture
def outage():
    return {"b"}


@pytest.fixture
def fetch(app, calls, outage):
    @app.step
    def fetch(state, item=None):
        calls.append(item := item or state["item"])
        if item in outage:
            raise NonRetryableError("down")
        return {"got": item}

    return fetch


def test_retry_gives_fresh_attempts_under_the_same_key(app, step, calls, settled):
    seen = []

    @app.step(max_attempts=2, backoff=[0])
    def flaky(ctx):
        seen.append((ctx.attempt, ctx.key))
        if len(seen) < 4:
            raise OSError

    run_id = app.workflow("w").then(step("earlier")).then(flaky).dispatch()
    assert settled(run_id).status == "failed"

    app.retry(run_id, "provider is back")

    status = settled(run_id)
    assert (status.status, status.failure, calls) == ("completed", None, ["earlier"])
    assert seen == [(attempt, seen[0][1]) for attempt in (1, 2, 1, 2)]
    assert [e.reason for e in app.history(run_id) if e.type == "Retried"] == ["provider is back"]


def test_retry_keeps_finished_items_and_charges_each_once(app, fetch, outage, calls, settled):
    workflow = app.workflow("w").max_cost_units(3).for_each("items", fetch, "out", concurrency=1)
    settled(run_id := workflow.dispatch({"items": ["a", "b", "c"]}))
    outage.clear()

    app.retry(run_id)

    assert settled(run_id).state["out"] == [{"got": "a"}, {"got": "b"}, {"got": "c"}]
    assert sorted(calls) == ["a", "b", "b", "c"]


def test_retry_reaches_the_failed_children_at_every_depth(app, fetch, outage, calls, settled):
    middle = app.workflow("middle").run_workflow(app.workflow("leaf").then(fetch), "leaf")
    root = app.workflow("root").start_workflows("items", middle).wait_for_workflows()
    run_id = root.dispatch({"items": ["a", "b"]})
    assert settled(run_id).failure.kind == "child_failed"
    outage.clear()

    app.retry(run_id)

    results = settled(run_id).state["workflow_results"]
    assert [result["leaf"]["got"] for result in results] == ["a", "b"]
    assert (sorted(calls), len([*app.list_workflows()])) == (["a", "b", "b"], 5)


def test_retry_leaves_a_failed_child_that_the_run_does_not_wait_for(app, fetch, step, settled):
    root = app.workflow("root").start_workflows("items", app.workflow("leaf").then(fetch))
    root = root.then(step("own", NonRetryableError("down"), None))
    (child_id,) = settled(run_id := root.dispatch({"items": ["b"]})).state["started_workflow_ids"]
    before = app.history(child_id)

    app.retry(run_id)

    assert (settled(run_id).status, app.history(child_id)) == ("completed", before)


def test_a_child_that_cannot_be_retried_fails_its_parent_again(app, settled):
    child = app.workflow("child").wait_for_signal("x")
    run_id = app.workflow("root").run_workflow(child, "out").dispatch()
    app.cancel(settled(run_id).pending.workflow_ids[0], "obsolete")
    settled(run_id)

    app.retry(run_id)

    assert "was cancelled: obsolete" in settled(run_id).failure.message


def test_only_a_failed_run_can_be_retried_and_a_broken_budget_must_be_raised(app, step, settled):
    waiting = app.workflow("w").wait_for_signal("x")
    app.cancel(cancelled := waiting.dispatch())
    for run_id in (waiting.dispatch(), cancelled, app.workflow("w").delay(0).dispatch()):
        with pytest.raises(RunStateError, match="only a failed run"):
            app.retry(run_id)

    broke = app.workflow("w").max_cost_units(1).then(step("dear", cost_units=2)).dispatch()
    with pytest.raises(RunStateError, match=r"raise-budget .* --max-cost-units 2"):
        app.retry(settled(broke).id)


def test_a_child_that_is_retried_while_its_parent_hears_of_it_is_not_forgotten(
    app, step, sandbox, monkeypatch
):
    hear_all = OutsideNews._hear_all

    def retry_first(news, *arguments):
        for failed in app.list_workflows(name="child", status="failed"):
            app.retry(failed.id)
        return hear_all(news, *arguments)

    child = (
        app.workflow("child")
        .wait_for_signal("go")
        .then(step("once", OSError(), None), max_attempts=1)
    )
    flow = app.workflow("parent").start_workflows("items", child).wait_for_workflows()
    run_id = flow.dispatch({"items": [1, 2]})
    sandbox.run_until_idle()
    monkeypatch.setattr(OutsideNews, "_hear_all", retry_first)
    for each in [*app.list_workflows(name="child")]:
        app.signal(each.id, "go")
        sandbox.run_until_idle()

    assert app.count_workflows(name="child", status="completed") == 2
    assert app.workflow_status(run_id).failure.kind == "child_failed"
