"""A forecast says what running under the limit would have done."""

import pytest

from reins import Forecast

STATES = [
    {"calls": [(6, 2, "a")], "items": [1]},
    {"calls": [(6, 2, "a"), (10, None, "a")], "items": [1, 2, 3]},
    {"calls": [(2, 9, "a")], "items": [1, 2]},
]


@pytest.fixture
def build(app, ask):
    dear = app.step(lambda item: "x" * 20, name="dear", cost_units=3)
    child = app.workflow("child").then(app.step(lambda: None, name="plain", cost_units=2))

    def build(name):
        flow = app.workflow(name).then(ask).for_each("items", dear, "out")
        return (
            flow.run_workflow(child, "first")
            .then(ask, name="last")
            .run_workflow(child, "second", name="more")
        )

    return build


def test_a_forecast_agrees_with_running_under_each_limit(app, sandbox, build):
    def outcome(flow):
        before = sum(row.cost_units for row in app.usage())
        run_ids = app.dispatch_many(flow, STATES)
        sandbox.run_until_idle()
        statuses = [app.workflow_status(run_id) for run_id in run_ids]
        own = sum(status.budget["cost_units"] for status in statuses)
        whole = sum(row.cost_units for row in app.usage()) - before
        return sum(status.status == "failed" for status in statuses), own, whole

    _, own, whole = outcome(build("free"))
    limits = {
        "max_cost_units": (2, 7, 12, 13, 20, 26, 35),
        "max_transitions": (1, 3, 5),
        "max_for_each_items": (1, 2),
        "max_started_workflows": (1,),
        "max_tree_cost_units": (8, 16, 30),
        "max_tree_workflows": (1,),
    }
    for limit, values in limits.items():
        for value in values:
            stopped, own_then, whole_then = outcome(getattr(build("limited"), limit)(value))
            saved = whole - whole_then if "tree" in limit else own - own_then
            assert app.forecast("free", **{limit: value}) == Forecast(3, stopped, saved), (
                limit,
                value,
            )


def test_a_forecast_goes_by_ended_runs_since_a_time(app, sandbox, spend):
    spend((9, 4, "a"))
    since = sandbox.now()
    spend((9, 3, "a"))
    app.workflow("chat").wait_for_signal("go").dispatch()
    assert app.forecast("chat", max_cost_units=9) == Forecast(2, 2, 9)
    assert app.forecast("chat", since, max_cost_units=10) == Forecast(1, 0, 0)
    assert app.forecast("chat", max_state_bytes=5) == Forecast(2, 2, 9)
    assert app.forecast("nothing", max_cost_units=1) == Forecast(0, 0, 0)


def test_a_workflow_that_starts_itself_saves_each_cost_once(app, sandbox, ask):
    @app.workflow("chain").as_code
    async def chain(run, state):
        await run.step(ask, {"calls": [(4, 4, "a")]})
        if state["item"]:
            await run.start_workflows([state["item"] - 1], "chain")

    chain.dispatch({"item": 4})
    sandbox.run_until_idle()
    assert app.forecast("chain", max_tree_cost_units=10) == Forecast(5, 1, 15)
    assert app.forecast("chain", max_tree_cost_units=25, max_cost_units=4) == Forecast(5, 1, 25)
    assert app.forecast("chain", max_cost_units=4) == Forecast(5, 5, 25)
