"""The charge that first takes a budget to `warn_at` is warned of, once a period and limit."""

from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from reins import BudgetExceededError, Worker, usd

from .ledgers import finish, imported


@pytest.fixture
def flow(app):
    return app.workflow("flow").then(app.step(name="work")(lambda: None)).charge_to("acme")


def warnings(app):
    events = (logged.event for logged in app.events(types=["BudgetWarned"]))
    return [(event.owner, event.allowed, event.used) for event in events]


def spend(app, flow, runs):
    app.dispatch_many(flow, [{}] * runs)
    Worker(app).run_until_idle()


def test_it_follows_the_charge_and_comes_before_the_end(app, flow, types, tmp_path):
    app.set_shared_budget("acme", 100, warn_at=0.07)
    spend(app, flow, 6)
    run_id = finish(app, flow).id
    spend(app, flow, 2)
    assert warnings(app) == [("acme", 100, 7)]
    assert types(run_id)[-3:] == ["StepCompleted", "BudgetWarned", "Completed"]
    assert imported(app, run_id, tmp_path)["cost_units"] == 1


def test_each_period_and_each_limit_has_one_even_after_a_purge(app, sandbox, flow):
    app.set_budget_template("*", 10, per="day", warn_at=0.2)
    sandbox.jump(app.shared_budget("acme").period_ends_at - sandbox.now())
    spend(app, flow, 3)
    assert warnings(app) == [("acme", 10, 2)]
    for run in [*app.list_workflows()]:
        app.purge(run.id)
    for limit in (20, 10, 20):
        app.set_budget_template("*", limit, per="day", warn_at=0.2)
        spend(app, flow, 1)
    app.top_up("acme", 20)
    spend(app, flow, 3)
    sandbox.jump(timedelta(days=1))
    spend(app, flow, 5)
    assert warnings(app) == [("acme", 20, 4), ("acme", 40, 8), ("acme", 20, 4)]


def test_many_workers_give_one_warning_for_each_budget_of_a_stack(app):
    work = app.step(name="work")(lambda: None)

    @app.workflow("flow").as_code
    async def flow(run, state):
        for _ in range(4):
            await run.step(work)

    app.set_shared_budget("org", 400, warn_at=0.5)
    app.set_budget_template("user:*", 40, warn_at=0.75)
    for run in range(60):
        flow.dispatch(charge_to=["org", f"user:{run % 6}"])
    with ThreadPoolExecutor() as pool:
        for done in [pool.submit(Worker(app, concurrency=8).run_until_idle) for _ in range(3)]:
            done.result()
    Worker(app).run_until_idle()
    assert sorted(warnings(app)) == [("org", 400, 200), *[(f"user:{n}", 40, 30) for n in range(6)]]


def test_a_hold_warns_when_it_is_charged_and_not_while_it_is_open(app):
    seen = []

    @app.step
    def ask(state, ctx):
        with ctx.spend(up_to=8) as hold:
            seen.extend(warnings(app))
            if state.get("cancels"):
                app.cancel(ctx.run_id)
            else:
                hold.settle(1)

    app.set_shared_budget("acme", 20, warn_at=0.3)
    flow = app.workflow("flow").then(ask, cost_units=0).charge_to("acme")
    finish(app, flow)
    finish(app, flow, {"cancels": True})
    assert (seen, warnings(app)) == ([], [("acme", 20, 9)])


def test_warnings_and_refusals_are_told_in_the_cost_unit(app, caplog, calls):
    @app.step
    def ask(ctx):
        for _ in range(2):
            try:
                with ctx.spend(up_to=usd("0.75")):
                    pass
            except BudgetExceededError as error:
                calls.append((str(error), error.needed))
                raise

    app.set_cost_unit("usd")
    app.set_shared_budget("acme", usd(1), warn_at=0.5)
    status = finish(app, app.workflow("flow").then(ask, cost_units=0).charge_to("acme"))
    refusal = "the shared budget 'acme' allows $1.00, and it needs $1.50"
    assert calls == [(f"{refusal}.", 1_500_000)]
    assert [message.removeprefix(f"Run {status.id} ") for message in caplog.messages] == [
        "took the shared budget 'acme' to $0.75 of $1.00",
        f"stopped at 'ask': {refusal}",
    ]
    assert refusal in status.failure.message
    assert app.replay(status.id) == status
