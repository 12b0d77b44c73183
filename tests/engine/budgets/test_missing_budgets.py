"""A budget that the database lacks never means "no limit"."""

import pytest

from reins import ArgumentError, Reins, Worker
from reins.application.reins import runtime_of
from reins.domain.commands import controls
from reins.testing import Sandbox

from .ledgers import figures, outcomes, work_on


def define(app, calls):
    @app.step(cost_units=40)
    def work():
        calls.append("work")

    child = app.workflow("child").wait_for_signal("go", "go")
    return child.then(work).repeat_until("work", "done", max_iterations=4)


@pytest.fixture
def tree(app, calls, tmp_path):
    """The exports of a head with a limit of 100, and of its child, which is yet to spend."""
    define(app, calls)
    with Reins(f"sqlite:///{tmp_path}/source.db") as source:
        head = source.workflow("head").max_tree_cost_units(100)
        head = head.start_workflows("items", define(source, []))
        head_id = work_on(source, head.dispatch({"items": [1]})).id
        (child,) = source.list_workflows(parent_id=head_id)
        source.pause(child.id)
        source.signal(child.id, "go")
        return source.export(head_id), source.export(child.id)


def test_a_child_goes_on_only_once_the_head_of_its_tree_has_been_imported(app, tree, calls):
    head, child = tree
    child_id = app.import_run(child)

    for command in (app.resume, app.fork):
        with pytest.raises(ArgumentError, match=f"tree limits of run {head['id']}"):
            command(child_id)

    app.import_run(head)
    app.resume(child_id)
    assert figures(work_on(app, child_id).failure) == ("max_tree_cost_units", 100, 120)
    assert len(calls) == 2


def test_a_child_that_is_already_going_without_its_head_stops_until_that_comes(app, tree, calls):
    head, child = tree
    child_id = app.import_run(child)
    runtime_of(app).change(child_id, lambda run: controls.resume(run, "as release 0.1 allowed"))

    failure = work_on(app, child_id).failure
    assert (figures(failure), calls) == (("max_tree_cost_units", 0, 40), [])
    assert "not in this database. Continue it with: reins workflow import" in failure.message

    app.import_run(head)
    app.retry(child_id)
    assert figures(work_on(app, child_id).failure) == ("max_tree_cost_units", 100, 120)


def test_a_purged_head_still_limits_a_fork_of_its_child(app, tree, calls):
    head_id, child_id = map(app.import_run, tree)
    fork_id = app.fork(child_id)
    app.cancel(child_id)
    app.purge(head_id)

    assert figures(work_on(app, fork_id).failure) == ("max_tree_cost_units", 100, 120)


@pytest.mark.parametrize("limit", ["max_tree_cost_units", "max_tree_workflows"])
def test_a_tree_with_one_limit_is_not_taken_for_a_missing_one(app, noop, limit):
    child = app.workflow("child").then(noop)
    head = getattr(app.workflow("head"), limit)(5).run_workflow(child, "result")

    assert work_on(app, head.dispatch()).status == "completed"


def test_the_cleanup_of_an_imported_run_cannot_spend_from_a_missing_budget(app, calls, tmp_path):
    def define(app):
        @app.step
        def tidy():
            calls.append("tidy")

        @app.workflow("tidy").charge_to("acme").as_code
        async def workflow(run, state):
            try:
                await run.wait_for_signal("never")
            finally:
                await run.step(tidy)

        return workflow

    define(app)
    with Reins(f"sqlite:///{tmp_path}/source.db") as source:
        source.set_shared_budget("acme", 100)
        run_id = app.import_run(source.export(work_on(source, define(source).dispatch()).id))

    app.cancel(run_id)

    assert (figures(work_on(app, run_id).failure), calls) == (("shared_budget", 0, 1), [])


def test_a_schedule_starts_no_run_on_a_missing_budget_and_says_why(app, url, noop, calls, caplog):
    report = app.workflow("report").then(noop)
    with Sandbox(app, url) as sandbox:
        app.register(report)
        Worker(app).run_until_idle()
        app.schedule("hourly", "report", "@hourly")
        app.register(report.version("2").charge_to("amce"))

        sandbox.advance(3600)
        assert (outcomes(app), calls) == ({}, [])
        assert "'hourly' started no run: There is no shared budget 'amce'" in caplog.text

        app.set_shared_budget("amce", 10)
        sandbox.advance(3600)
        assert app.shared_budget("amce").cost_units == len(calls) > 0
