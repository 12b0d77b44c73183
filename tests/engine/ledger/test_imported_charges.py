"""An import counts its money once, whatever this database knew of the run."""

from datetime import timedelta

import pytest

from reins import NonRetryableError, Reins, Worker
from reins.application.reins import runtime_of
from reins.infrastructure.maintenance import after_purges, tombstones
from reins.infrastructure.maintenance.verifying import verify
from reins.testing import Sandbox
from support.sql import execute

from .books import hold_of, lines, sums, total

LEDGER = ("reins_charges", "reins_usage", "reins_terms", "reins_accounts", "reins_tombstones")


def test_a_run_that_is_purged_and_imported_again_counts_once(app, url, sandbox, ask):
    app.set_shared_budget("org", 100, per="month")
    child = app.workflow("child").then(ask).wait_for_signal("go").then(ask, name="again")
    flow = app.workflow("head").max_tree_cost_units(100).charge_to("org").run_workflow(child, "out")
    head_id = flow.dispatch({"calls": [(9, 4, "a")]})
    sandbox.run_until_idle()
    (child_id,) = (run.id for run in app.list_workflows(parent_id=head_id))
    halfway = app.export(child_id)
    app.signal(child_id, "go")
    sandbox.result(head_id)
    whole = app.export(child_id)

    def figures():
        tree = app.workflow_status(head_id).budget["tree_cost_units"]
        usage, costs = (
            app.usage(["label:model"]),
            execute(url, "SELECT sum(cost_units) FROM reins_costs"),
        )
        return usage, costs, tree, app.shared_budget("org").cost_units

    before = figures()
    for document, listed in ((whole, 10), (halfway, 5), (whole, 10)):
        app.purge(child_id)
        app.import_run(document)
        assert (figures(), total(app, run_id=child_id)) == (before, listed)
        if document is halfway:
            app.cancel(child_id)


@pytest.mark.parametrize("days", [0, 3])
def test_an_export_that_is_older_than_a_correction_gets_it_back(app, sandbox, spend, days):
    app.set_shared_budget("daily", 100, per="day")
    app.set_shared_budget("lifetime", 100)
    run_id = spend((30, None, "a"), charge_to=["daily", "lifetime"])
    hold, documents = hold_of(app, run_id), []
    sandbox.jump(timedelta(days=days))
    for figure in (20, 12):
        documents.append(app.export(run_id))
        app.correct_charge(hold.id, figure)

    def figures():
        usage = app.usage(["day", "shared_budget", "label:model"]), app.usage(estimated=True)
        cost = app.workflow_status(run_id).budget["cost_units"]
        return usage, cost, list(app.charges()), app.list_shared_budgets()

    before = figures()
    for document in (*documents, app.export(run_id)):
        app.purge(run_id)
        store = runtime_of(app).store
        assert tombstones.merge(store, after_purges.tombstones_near(store, run_id))
        app.import_run(document)
        app.correct_charge(hold.id, 12)
        assert (figures(), total(app)) == (before, 13)


def test_a_hold_that_was_corrected_in_two_databases_has_one_figure(app, spend, tmp_path):
    app.set_shared_budget("org", 100)
    run_id = spend((30, None, "a"), (20, None, "b"), charge_to="org")
    both, only_there = (charge.id for charge in app.charges(kind="hold"))
    with Reins(f"sqlite:///{tmp_path}/other.db") as other:
        other.import_run(app.export(run_id))
        other.correct_charge(only_there, 5)
        other.correct_charge(both, 10)
        document = other.export(run_id)
    app.correct_charge(both, 12)
    for _ in range(2):
        app.purge(run_id)
        app.import_run(document)
        assert sums(app, "label:model") == {("a",): 12, ("b",): 5, (None,): 1}
        assert total(app, run_id=run_id) == app.shared_budget("org").cost_units == 18


def test_a_purged_run_that_comes_back_wholly_refunded_leaves_its_budget(
    app, sandbox, ask, tmp_path
):
    app.set_shared_budget("org", 100)
    flow = app.workflow("w").charge_to("org").then(ask, cost_units=0)
    sandbox.result(run_id := flow.dispatch({"calls": [(9, 5, "a")]}))
    with Reins(f"sqlite:///{tmp_path}/other.db") as other:
        other.import_run(app.export(run_id))
        other.correct_charge(hold_of(other, run_id).id, 0)
        app.purge(run_id)
        app.import_run(other.export(run_id))
    assert total(app) == app.shared_budget("org").cost_units == 0


def test_a_hold_that_is_open_in_the_export_of_a_purged_run_is_not_charged_again(app, sandbox):
    app.set_shared_budget("org", 100)
    documents = []

    @app.step
    def ask(ctx):
        with ctx.spend(30) as hold:
            documents.append(app.export(ctx.run_id))
            hold.settle(4)

    sandbox.result(run_id := app.workflow("w").charge_to("org").then(ask, cost_units=0).dispatch())
    app.purge(run_id)
    app.import_run(documents[0])
    assert (total(app), app.shared_budget("org").cost_units, lines(app)) == (4, 4, [])
    app.resume(run_id)
    sandbox.result(run_id)
    assert total(app) == app.shared_budget("org").cost_units == 8


@pytest.mark.parametrize("exported_at", [0, 1])
def test_a_purged_copy_makes_way_for_an_export_that_took_another_course(
    app, sandbox, exported_at, tmp_path
):
    with Reins(f"sqlite:///{tmp_path}/other.db") as other:

        @other.step(cost_units=3)
        def ask(ctx):
            with ctx.spend(30) as hold:
                documents.append(other.export(ctx.run_id))
                hold.settle(4)

        for each in (app, other):
            each.set_shared_budget("org", 1000)
        run_id = other.workflow("w").charge_to("org").then(ask).then(ask, name="again").dispatch()
        documents = [other.export(run_id)]
        Worker(other).run_until_idle()
        whole = other.export(run_id)
    app.import_run(documents[exported_at])
    app.cancel(run_id)
    app.purge(run_id)
    store = runtime_of(app).store
    assert tombstones.merge(store, after_purges.tombstones_near(store, run_id))
    app.import_run(whole)
    assert total(app) == total(app, run_id=run_id) == app.shared_budget("org").cost_units == 14


@pytest.mark.filterwarnings("ignore:The shared budget")
@pytest.mark.parametrize(
    ("before", "after", "counted"), [("day", None, 0), ("hour", "month", 0), ("month", "hour", 5)]
)
def test_an_import_counts_from_when_a_budget_last_started_afresh(
    app, sandbox, before, after, counted
):
    app.set_shared_budget("org", 100, per=before)
    with Reins() as other, Sandbox(other) as elsewhere:
        elsewhere.jump(sandbox.now() - elsewhere.now())
        other.set_shared_budget("org", 100)
        flow = other.workflow("w").then(other.step(lambda: None, name="pay", cost_units=5))
        elsewhere.result(run_id := flow.dispatch(charge_to="org"))
        document = other.export(run_id)
    sandbox.jump(timedelta(days=1))
    app.set_shared_budget("org", 100, per=after)
    app.import_run(document)
    assert app.shared_budget("org").cost_units == counted
    assert verify(runtime_of(app).store) == []


def test_a_run_from_another_database_brings_its_charges(app, spend, tmp_path):
    run_id = spend((9, None, "a"))
    app.correct_charge(hold_of(app, run_id).id, 2)
    with Reins(f"sqlite:///{tmp_path}/other.db") as other:
        other.import_run(app.export(run_id))
        assert list(other.charges()) == list(app.charges())


@pytest.mark.parametrize("corrected_in", [None, "here", "there"])
def test_a_hold_that_another_database_charged_in_full_keeps_the_figure_that_it_had_here(
    app, sandbox, corrected_in, tmp_path
):
    app.set_shared_budget("org", 100)
    with Reins(f"sqlite:///{tmp_path}/other.db") as other:

        @app.step
        def ask(ctx):
            with ctx.spend(30) as hold:
                other.import_run(app.export(ctx.run_id))
                hold.settle(4)

        other.set_shared_budget("org", 100)
        sandbox.result(run_id := app.workflow("w").charge_to("org").then(ask).dispatch())
        if where := {"here": app, "there": other}.get(corrected_in):
            where.correct_charge(hold_of(where, run_id).id, 5)
        document = other.export(run_id)
    paid = total(app)
    for _ in range(2):
        app.purge(run_id)
        app.import_run(document)
        assert total(app) == app.shared_budget("org").cost_units == paid
        assert list(app.charges(estimated=True)) == []
        app.cancel(run_id)


@pytest.mark.parametrize("is_stopped", [False, True])
def test_a_run_that_was_revived_in_two_databases_counts_the_work_of_both(
    app, sandbox, is_stopped, tmp_path
):
    costs = [None]

    def pay(ctx):
        if (cost := costs.pop()) is None and not is_stopped:
            raise NonRetryableError("no")
        with ctx.spend(60) as hold:
            hold.settle(cost)

    with Reins(f"sqlite:///{tmp_path}/other.db") as other:
        for each in (app, other):
            each.set_shared_budget("org", 1000)
            each.step(pay)
        flow = app.workflow("w").charge_to("org").max_cost_units(9).then("pay", cost_units=0)
        run_id = flow.dispatch()
        sandbox.run_until_idle()
        other.import_run(app.export(run_id))
        for each, cost in ((app, 50), (other, 7)):
            costs.append(cost)
            each.raise_budget(run_id, max_cost_units=99)
            if not is_stopped:
                each.retry(run_id)
            Worker(each).run_until_idle()
        documents = [other.export(run_id), app.export(run_id)]
    for document in documents * 2:
        app.purge(run_id)
        app.import_run(document)
        assert total(app) == app.shared_budget("org").cost_units == 57
