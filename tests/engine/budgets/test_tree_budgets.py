"""One budget for a run and all its descendants."""

import pytest

from reins import ArgumentError

from .ledgers import figures, finish, outcomes, work_on


@pytest.fixture
def planner(app, calls):
    """Each run splits its task in two until `item` is 0, well within limits of its own."""

    @app.step
    def plan(state, ctx):
        calls.append(ctx.run_id)
        return {"tasks": [state["item"] - 1] * 2 if state["item"] else []}

    return app.register(
        app.workflow("planner")
        .max_cost_units(1)
        .max_started_workflows(2)
        .then(plan)
        .start_workflows("tasks", "planner")
        .wait_for_workflows(select=["item"])
    )


def rooted(app, child):
    return app.workflow("root").start_workflows("tasks", child).wait_for_workflows()


def test_fifty_children_under_a_tree_budget_of_ten_run_ten_handlers(app, calls):
    child = app.workflow("child").then(app.step(name="work")(lambda: calls.append(1)))
    root = app.workflow("root").max_tree_cost_units(10).start_workflows("tasks", child)
    status = finish(app, root, {"tasks": list(range(50))})
    assert (len(calls), outcomes(app, name="child")) == (10, {"completed": 10, "failed": 40})
    assert status.status == "completed"
    assert (status.budget["tree_cost_units"], status.budget["tree_workflows"]) == (10, 50)
    assert "tree_cost_units" not in app.replay(status.id).budget


def test_a_tree_cost_limit_stops_a_planner_that_would_never_end(app, planner, calls):
    status = finish(app, rooted(app, planner).max_tree_cost_units(20), {"tasks": [-1]})
    assert (len(calls), status.budget["tree_cost_units"]) == (20, 20)
    assert outcomes(app).keys() == {"failed"}
    assert f"raise-budget {status.id} --max-tree-cost-units 21" in status.failure.message


def test_a_tree_size_limit_counts_descendants_and_starts_whole_groups(app, planner):
    status = finish(app, rooted(app, planner).max_tree_workflows(10), {"tasks": [-1]})
    assert (status.budget["tree_workflows"], outcomes(app, name="planner").total()) == (9, 9)
    refused = app.workflow_status(next(app.list_workflows(error_type="budget_exceeded")).id)
    assert figures(refused.failure) == ("max_tree_workflows", 10, 11)


def test_a_tree_may_reach_both_its_limits(app, planner):
    root = rooted(app, planner).max_tree_workflows(7).max_tree_cost_units(7)
    assert finish(app, root, {"tasks": [2]}).status == "completed"


def test_a_tree_counts_its_heads_own_cost_and_every_hold(app):
    @app.step
    def ask(ctx):
        with ctx.spend(up_to=30) as hold:
            hold.settle(19)

    child = app.workflow("child").then(ask)
    root = app.workflow("root").max_tree_cost_units(100).then(ask).start_workflows("tasks", child)
    status = finish(app, root, {"tasks": list(range(6))})
    assert (status.budget["cost_units"], status.budget["tree_cost_units"]) == (20, 80)
    assert outcomes(app, name="child") == {"completed": 3, "failed": 3}


@pytest.mark.parametrize(("outer", "inner", "handlers"), [(100, 2, 4), (3, 100, 3)])
def test_trees_within_trees_each_keep_their_limit(app, planner, calls, outer, inner, handlers):
    branch = app.workflow("branch").max_tree_cost_units(inner).run_workflow(planner, "out")
    finish(app, rooted(app, branch).max_tree_cost_units(outer), {"tasks": [3, 3]})
    assert len(calls) == handlers


@pytest.mark.parametrize("limit", ["max_tree_cost_units", "max_tree_workflows"])
def test_raising_a_tree_limit_continues_the_whole_tree_and_repeats_nothing(
    app, planner, calls, limit
):
    status = finish(app, getattr(rooted(app, planner), limit)(4), {"tasks": [3]})
    for value, outcome in [(9, "failed"), (15, "completed")]:
        app.raise_budget(status.id, **{limit: value})
        assert work_on(app, status.id).status == outcome
    assert (len(calls), len(set(calls)), outcomes(app)) == (15, 15, {"completed": 16})


def test_a_tree_limit_can_be_raised_after_its_head_has_completed(app, planner):
    root = app.workflow("root").max_tree_cost_units(1).start_workflows("tasks", planner)
    status = finish(app, root, {"tasks": [0, 0, 0]})
    app.raise_budget(status.id, max_tree_cost_units=3)
    assert work_on(app, status.id).budget["tree_cost_units"] == 3
    assert outcomes(app) == {"completed": 4}


def test_raising_a_tree_limit_on_a_descendant_names_the_head(app, planner):
    status = finish(app, rooted(app, planner).max_tree_cost_units(1), {"tasks": [1]})
    refused = next(app.list_workflows(error_type="budget_exceeded"))
    with pytest.raises(ArgumentError, match=status.id):
        app.raise_budget(refused.id, max_tree_cost_units=5)
