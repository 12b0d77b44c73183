"""Several shared budgets at once: work starts only if it fits them all."""

from datetime import timedelta

import pytest

from reins import ArgumentError, DefinitionError, Worker

from .ledgers import balance, finish, outcomes


@pytest.fixture
def flow(app):
    return app.workflow("flow").then(app.step(name="work", cost_units=3)(lambda: None))


def test_a_draw_is_on_all_or_none_and_the_failure_names_the_one_that_refused(app, flow):
    app.set_shared_budget("org", 100)
    app.set_shared_budget("user", 7)
    run_ids = app.dispatch_many(flow, [{}] * 4, charge_to=["org", "user", "org"])
    Worker(app).run_until_idle()
    assert outcomes(app) == {"completed": 2, "failed": 2}
    assert balance(app, "org") == balance(app, "user") == (6, 0)
    statuses = [app.workflow_status(run_id) for run_id in run_ids]
    assert {status.failure.owner for status in statuses if status.failure} == {"user"}
    assert (statuses[0].shared_budget, statuses[0].shared_budgets) == ("org", ["org", "user"])


@pytest.mark.parametrize("is_a_hold", [False, True])
@pytest.mark.parametrize(("per", "ending"), [("month", "completed"), (None, "failed")])
def test_work_waits_only_if_every_budget_that_refuses_has_a_period(
    app, sandbox, is_a_hold, per, ending
):
    @app.step(cost_units=1 if is_a_hold else 3)
    def work(ctx):
        if is_a_hold:
            with ctx.spend(up_to=2):
                pass

    app.set_shared_budget("day", 4, per="day")
    app.set_shared_budget("other", 4, per=per)
    run_id = app.workflow("flow").then(work).then(work).dispatch(charge_to=["day", "other"])
    sandbox.advance(timedelta(days=32))
    status = app.workflow_status(run_id)
    assert (status.status, status.failure and status.failure.owner) == (
        ending,
        None if per else "other",
    )


def test_a_childs_list_is_added_and_its_one_name_is_ignored_with_a_warning(app, flow, caplog):
    for name in ("org", "listed", "named"):
        app.set_shared_budget(name, 100)
    parent = app.workflow("parent").run_workflow(flow.charge_to(["listed", "org"]), "first")
    finish(app, parent.run_workflow(flow.charge_to("named"), "second").charge_to("org"))
    assert [balance(app, name)[0] for name in ("org", "listed", "named")] == [6, 3, 0]
    assert ["'named'" in record.message for record in caplog.records] == [True]


def test_schedules_and_forks_keep_the_stack(app, sandbox, flow):
    app.set_shared_budget("org", 100)
    app.set_shared_budget("user", 100)
    app.schedule("hourly", flow.charge_to(["org", "user"]), "0 * * * *")
    sandbox.advance(3600)
    app.unschedule("hourly")
    (ticked,) = app.list_workflows()
    sandbox.result(app.fork(ticked.id, at=1))
    assert balance(app, "org") == balance(app, "user") == (6, 0)


@pytest.mark.parametrize(
    ("stack", "cause"),
    [
        (["org", "nobody"], "no shared budget 'nobody'"),
        ([], "1 to 8"),
        ([str(number) for number in range(9)], "1 to 8"),
        (["org", 7], "must be text"),
    ],
)
def test_a_bad_list_is_refused_and_starts_nothing(app, flow, stack, cause):
    app.set_shared_budget("org", 100)
    with pytest.raises(ArgumentError, match=cause):
        flow.dispatch(charge_to=stack)
    with pytest.raises((DefinitionError, ArgumentError), match=cause):
        flow.charge_to(stack).dispatch()
    assert not outcomes(app)
