"""A template makes a budget of each name with its prefix."""

from datetime import timedelta

import pytest
from integrations.transactions.clients import Client

from reins import ArgumentError, Reins, Worker
from reins.application.reins import runtime_of
from reins.infrastructure.maintenance import rebuilding, verifying
from support.sql import execute

from .ledgers import balance, finish, outcomes


@pytest.fixture
def flow(app):
    return app.workflow("flow").then(app.step(name="work", cost_units=3)(lambda: None))


def limits(app, *names):
    return [app.shared_budget(name).max_cost_units for name in names]


def test_each_name_is_a_budget_of_its_own_from_its_first_use(app, url, flow):
    with pytest.raises(ArgumentError, match="'user:7'"):
        flow.dispatch(charge_to="user:7")
    with Reins(url) as operator:
        operator.set_budget_template("user:*", 7)
    assert (balance(app, "user:7"), app.list_shared_budgets()) == ((0, 0), [])
    for name in ["user:7"] * 3 + ["user:%_"]:
        flow.dispatch(charge_to=name)
    Worker(app).run_until_idle()
    assert outcomes(app) == {"completed": 3, "failed": 1}
    assert [(each.name, each.cost_units, each.template) for each in app.list_shared_budgets()] == [
        ("user:%_", 3, "user:*"),
        ("user:7", 6, "user:*"),
    ]
    with pytest.raises(ArgumentError, match="'User:7'"):
        flow.dispatch(charge_to="User:7")


@pytest.mark.parametrize("are_used", [False, True])
def test_the_longest_prefix_wins_and_a_name_that_is_set_follows_none(app, flow, are_used):
    names = ("user:1", "user:pro:1", "user:pro:2", "user:q", "zoe")
    app.set_budget_template("*", 5)
    for name in names * are_used:
        finish(app, flow.charge_to(name))
    app.set_budget_template("user:pro:*", 30)
    app.set_budget_template("user:*", 10)
    app.set_shared_budget("user:pro:2", 99)
    assert limits(app, *names) == [10, 30, 99, 10, 5]
    app.set_budget_template("user:*", 11)
    app.set_budget_template("user:pro:*", 31)
    assert limits(app, *names) == [11, 31, 99, 11, 5]
    assert {balance(app, name) for name in names} == {(3 * are_used, 0)}
    assert verifying.verify(runtime_of(app).store) == []


def test_work_that_is_held_back_goes_on_under_a_higher_template_or_the_next_day(app, sandbox, flow):
    app.set_budget_template("user:*", 3, per="day", timezone="Asia/Tokyo")
    sandbox.jump(app.shared_budget("user:7").period_ends_at - sandbox.now())
    app.dispatch_many(flow, [{}] * 3, charge_to="user:7")
    sandbox.run_until_idle()
    assert outcomes(app) == {"completed": 1, "running": 2}
    app.set_budget_template("user:*", 6, per="day", timezone="Asia/Tokyo")
    sandbox.run_until_idle()
    assert outcomes(app) == {"completed": 2, "running": 1}
    sandbox.advance(timedelta(days=1))
    assert (outcomes(app), balance(app, "user:7")) == ({"completed": 3}, (3, 0))


def test_setting_a_template_as_it_stands_records_nothing(app, url):
    for _ in range(2):
        app.set_budget_template("user:*", 3, per="day", warn_at=0.5)
        app.set_budget_template("org:*", 30)
    assert len(execute(url, "SELECT 1 FROM reins_events")) == 2


def test_a_rebuild_restores_templates_their_budgets_and_top_ups(app, url, sandbox, flow):
    app.set_budget_template("user:*", 5, per="day", warn_at=0.5)
    sandbox.jump(app.shared_budget("user:1").period_ends_at - sandbox.now())
    for day in range(2):
        sandbox.jump(timedelta(days=day, hours=1))
        for name in ("user:1", "user:2"):
            sandbox.result(flow.dispatch(charge_to=name))
            app.top_up(name, 10 + day)
    app.set_shared_budget("user:2", 4)
    stopped = finish(app, flow.then("work", cost_units=20).charge_to("user:2"))
    store, budgets = runtime_of(app).store, app.list_shared_budgets()
    assert [(each.max_cost_units, each.cost_units) for each in budgets] == [(16, 3), (15, 6)]
    assert verifying.verify(store) == []

    execute(url, "DELETE FROM reins_meters")
    execute(url, "DELETE FROM reins_stopped_runs")
    assert len(verifying.verify(store)) == 4
    rebuilding.rebuild(store)
    assert (verifying.verify(store), app.list_shared_budgets()) == ([], budgets)
    assert limits(app, "user:3") == [5]
    app.top_up("user:2", 20)
    assert sandbox.result(stopped.id) == {}


def test_losing_a_period_is_warned_of(app, caplog):
    app.set_shared_budget("org", 5, per="month")
    app.set_shared_budget("org", 6, per="day")
    app.set_budget_template("user:*", 5, per="day")
    assert not caplog.records
    for _ in range(2):
        app.set_shared_budget("org", 7)
        app.set_shared_budget("user:7", 7)
        app.set_budget_template("user:*", 7)
    assert [record.message.split("'")[1] for record in caplog.records] == [
        *("org", "user:7", "user:*")
    ]


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        *[({"pattern": pattern}, r"one '\*'") for pattern in ("user:", "*:user", "a*b*")],
        *[({"warn_at": share}, "warn_at") for share in (0, 80, True, "0.8", float("nan"))],
        ({"max_cost_units": 0}, "max_cost_units"),
        ({"timezone": "Mars/Olympus"}, "timezone"),
    ],
)
def test_a_bad_template_is_refused_before_any_database_is_opened(offline, given, cause):
    with pytest.raises(ArgumentError, match=cause):
        offline.set_budget_template(**{"pattern": "user:*", "max_cost_units": 5} | given)


def test_a_new_name_can_be_used_in_the_callers_own_transaction(app, url, flow):
    app.set_shared_budget("org", 10)
    app.set_budget_template("user:*", 10)
    with Client(app, url) as client:
        with pytest.raises(ArgumentError, match="'usr:7'"):
            client.dispatch(flow, None, "misspelt", charge_to=["org", "usr:7"])
        client.dispatch(flow, None, "order", charge_to=["org", "user:7"])
        client.commit()
    Worker(app).run_until_idle()
    assert balance(app, "org") == balance(app, "user:7") == (3, 0)


def test_losing_a_period_is_warned_of_in_a_program_with_no_logging(app, monkeypatch):
    app.set_shared_budget("acme", 5, per="month")
    with monkeypatch.context() as plain:
        plain.setattr("logging.root.handlers", [])
        with pytest.warns(UserWarning, match="'acme' was per month"):
            app.set_shared_budget("acme", 5)
