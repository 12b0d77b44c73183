"""Continuing a run that a limit stopped, and limits that an app sets for all its workflows."""

import pytest

from reins import ArgumentError, Reins, RunEndedError, RunStateError

from .ledgers import count, figures, finish, outcomes, work_on

NEEDS = {
    "max_transitions": 4,
    "max_for_each_items": 3,
    "max_cost_units": 5,
    "max_started_workflows": 3,
    "max_state_bytes": 1000,
}


@pytest.fixture
def flow(app, calls):
    @app.step
    def plan():
        calls.append("plan")
        return {"tasks": ["a", "b", "c"]}

    research = app.step(name="research")(lambda item: calls.extend([item]))
    draft = app.step(name="draft")(lambda: calls.append("draft"))
    child = app.workflow("child").delay(0)
    fanned = app.workflow("flow").then(plan).for_each("tasks", research, "notes")
    return fanned.start_workflows("tasks", child).then(draft)


@pytest.mark.parametrize("limit", NEEDS)
def test_a_raised_limit_continues_the_run_and_repeats_no_completed_step(app, flow, calls, limit):
    stopped = finish(app, getattr(flow, limit)(50 if limit == "max_state_bytes" else 2))
    option = f"--{limit.replace('_', '-')} {stopped.failure.needed}"
    assert f"reins workflow raise-budget {stopped.id} {option}" in stopped.failure.message
    app.raise_budget(stopped.id, "Agreed with finance.", **{limit: NEEDS[limit]})
    status = work_on(app, stopped.id)
    assert (status.status, status.failure) == ("completed", None)
    assert sorted(calls) == ["a", "b", "c", "draft", "plan"]
    assert (status.budget[limit], outcomes(app, name="child").total()) == (NEEDS[limit], 3)
    assert (status.definition_hash, app.replay(status.id)) == (stopped.definition_hash, status)
    (raised,) = (event for event in app.history(status.id) if event.type == "BudgetRaised")
    assert raised.reason == "Agreed with finance."


def test_too_small_a_raise_stops_again_with_the_new_figures(app, flow, calls):
    run_id = finish(app, flow.max_cost_units(2)).id
    app.raise_budget(run_id, max_cost_units=3)
    assert (figures(work_on(app, run_id).failure), calls) == (("max_cost_units", 3, 4), ["plan"])


def test_raising_another_limit_leaves_the_run_stopped(app, flow):
    run_id = finish(app, flow.max_cost_units(2).max_transitions(9)).id
    app.raise_budget(run_id, max_transitions=10)
    assert work_on(app, run_id).failure.limit == "max_cost_units"
    with pytest.raises(RunStateError, match="raise-budget"):
        app.retry(run_id)


def test_a_limit_can_be_raised_before_it_is_reached(app, flow):
    run_id = flow.max_cost_units(2).dispatch()
    app.raise_budget(run_id, max_cost_units=5)
    assert work_on(app, run_id).status == "completed"
    assert count(app, run_id, "BudgetExceeded") == 0


def test_a_refused_hold_is_asked_for_again_and_finished_items_are_kept(app, calls):
    @app.step(max_attempts=1)
    def ask(ctx, item):
        with ctx.spend(up_to=40):
            calls.append(item)

    fanned = app.workflow("flow").max_cost_units(100).for_each("items", ask, "out", concurrency=1)
    run_id = finish(app, fanned, {"items": [1, 2, 3]}).id
    app.raise_budget(run_id, max_cost_units=123)
    assert (work_on(app, run_id).status, calls) == ("completed", [1, 2, 3])


def test_a_workflow_written_as_code_goes_on_from_where_it_stopped(app, calls):
    turn = app.step(name="turn")(lambda number: calls.extend([number]))

    @app.workflow("agent").max_cost_units(2).as_code
    async def agent(run, state):
        for number in range(4):
            await run.step(turn, number)

    run_id = finish(app, agent).id
    app.raise_budget(run_id, max_cost_units=4)
    assert (work_on(app, run_id).status, calls) == ("completed", [0, 1, 2, 3])


def test_a_wrong_raise_says_why_and_records_nothing(app, flow):
    run_id = flow.max_cost_units(5).dispatch()
    for limits, reason in [
        ({}, "at least one limit"),
        ({"max_cost_units": 4}, "would lower it"),
        ({"max_cost_units": 5.5}, "must be an int"),
        ({"max_cost": 9}, "max_cost_units"),
        ({"max_transitions": 9}, "has no max_transitions"),
    ]:
        with pytest.raises(ArgumentError, match=reason):
            app.raise_budget(run_id, **limits)
    work_on(app, run_id)
    with pytest.raises(RunEndedError):
        app.raise_budget(run_id, max_cost_units=9)
    assert count(app, run_id, "BudgetRaised") == 0


def test_default_limits_fill_in_only_what_a_workflow_leaves_out(url):
    with Reins(url, default_limits={"max_transitions": 3, "max_cost_units": 1}) as app:
        loop = app.step(name="loop")(lambda: {"_next_step": "loop"})
        status = finish(app, app.workflow("flow").max_cost_units(50).then(loop))
        assert figures(status.failure) == ("max_transitions", 3, 4)
        assert status.budget["max_cost_units"] == 50
        app.raise_budget(status.id, max_transitions=5)
        assert work_on(app, status.id).budget["transitions"] == 5


def test_default_limits_stay_with_a_run_and_its_children_whoever_runs_them(app, url):
    loop = app.step(name="loop")(lambda: {"_next_step": "loop"})
    child = app.workflow("child").max_cost_units(50).then(loop)
    work_on(app, app.register(app.workflow("parent").run_workflow(child, "out")).dispatch())
    with Reins(url, default_limits={"max_transitions": 3}) as client:
        run_id = client.dispatch("parent")
    assert "max_transitions allows 3" in work_on(app, run_id).failure.message


@pytest.mark.parametrize("limits", [{"max_cost": 5}, {"max_cost_units": 0}, ["max_cost_units"]])
def test_wrong_default_limits_are_refused_at_once(sqlite_url, limits):
    with pytest.raises(ArgumentError, match="max_cost"):
        Reins(sqlite_url, default_limits=limits)
