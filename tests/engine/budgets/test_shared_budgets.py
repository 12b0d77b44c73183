"""One budget for many runs, with or without a period."""

from datetime import UTC, datetime, timedelta

import pytest

from reins import ArgumentError, BudgetExceededError, Reins, Worker

from .ledgers import balance, count, figures, finish, outcomes, work_on


@pytest.fixture
def flow(app):
    return app.workflow("flow").then(app.step(name="work", cost_units=3)(lambda: None))


@pytest.fixture
def sandbox(sandbox):
    """At noon UTC on 1 March 2080, so that no period ends by chance."""
    move_to(sandbox, "2080-03-01 12:00")
    return sandbox


def utc(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


def move_to(sandbox, text):
    sandbox.advance(utc(text) - sandbox.now())


def test_only_the_runs_that_do_not_fit_fail(app, flow):
    app.set_shared_budget("acme", max_cost_units=10)
    app.set_shared_budget("globex", max_cost_units=10)
    for tenant in ["acme"] * 5 + ["globex"]:
        flow.charge_to(tenant).dispatch(tags={"tenant": tenant})
    Worker(app).run_until_idle()
    assert outcomes(app, tags={"tenant": "acme"}) == {"completed": 3, "failed": 2}
    assert [(b.name, b.max_cost_units, b.cost_units) for b in app.list_shared_budgets()] == [
        ("acme", 10, 9),
        ("globex", 10, 3),
    ]
    failure = app.workflow_status(next(app.list_workflows(status="failed")).id).failure
    assert (failure.kind, figures(failure)) == ("budget_exceeded", ("shared_budget", 10, 12))
    assert failure.message.endswith("reins budget top-up acme --cost-units 2")


def test_charge_to_belongs_to_the_run_and_not_to_the_hash(app, flow):
    app.set_shared_budget("acme", 10)
    assert flow.charge_to("acme").definition_hash == flow.definition_hash
    app.dispatch(flow, charge_to="acme")
    finish(app, flow)
    assert balance(app) == (3, 0)


def test_descendants_inherit_the_budget_and_cannot_name_another(app, flow):
    app.set_shared_budget("acme", 100)
    app.set_shared_budget("globex", 100)
    child = app.workflow("child").run_workflow(flow.charge_to("globex"), "out")
    parent = app.workflow("parent").charge_to("acme").start_workflows("items", child)
    finish(app, parent, {"items": [1, 2]})
    assert (balance(app), balance(app, "globex")) == ((6, 0), (0, 0))


def test_a_for_each_that_needs_all_its_items_starts_none_unless_all_fit(app):
    app.set_shared_budget("acme", 3)
    fanned = app.workflow("flow").for_each("items", app.step(name="work")(lambda: 1), "out")
    status = finish(app, fanned.charge_to("acme"), {"items": [1, 2, 3, 4]})
    assert figures(status.failure) == ("shared_budget", 3, 4)
    assert count(app, status.id, "AttemptStarted") == 0


def test_a_new_ceiling_keeps_what_was_spent_and_lets_a_retry_go_on(app, url, flow):
    app.set_shared_budget("acme", 4)
    status = finish(app, flow.then("work").charge_to("acme"))
    assert status.failure.limit == "shared_budget"
    with Reins(url) as operator:
        operator.set_shared_budget("acme", 6)
        operator.retry(status.id)
    assert (work_on(app, status.id).status, balance(app)) == ("completed", (6, 0))


def test_an_overrun_is_counted_and_fails_only_its_own_run(app, flow):
    @app.step
    def ask(ctx):
        with ctx.spend(up_to=5) as hold:
            hold.settle(50)

    app.set_shared_budget("acme", 10)
    bystander = finish(app, flow.wait_for_signal("go").charge_to("acme"))
    status = finish(app, app.workflow("greedy").charge_to("acme").then(ask))
    assert (figures(status.failure), balance(app)) == (("shared_budget", 10, 54), (53, 0))
    app.signal(bystander.id, "go")
    assert work_on(app, bystander.id).status == "completed"


def test_a_budget_that_was_never_set_is_refused_by_name(app, flow):
    with pytest.raises(ArgumentError, match="'acne'"):
        flow.charge_to("acne").dispatch()
    with pytest.raises(ArgumentError, match="'acne'"):
        app.shared_budget("acne")
    assert not outcomes(app)


def test_an_imported_run_goes_on_only_once_its_budget_is_set_here(app, tmp_path):
    with Reins(f"sqlite:///{tmp_path}/other.db") as other:
        other.set_shared_budget("acme", 1)
        flow = other.workflow("flow").max_transitions(5).charge_to("acme")
        waiting = flow.wait_for_signal("go").dispatch()
        failed = finish(other, flow.then(other.step(name="dear", cost_units=2)(lambda: None))).id
        for run_id in (waiting, failed):
            app.import_run(other.export(run_id))
    commands = [
        lambda: app.resume(waiting),
        lambda: app.retry(failed),
        lambda: app.raise_budget(failed, max_transitions=6),
    ]
    for command in commands:
        with pytest.raises(ArgumentError, match="no shared budget 'acme'"):
            command()
    app.set_shared_budget("acme", 10)
    for command in commands:
        command()
    assert outcomes(app) == {"waiting_for_signal": 1, "running": 1}


def test_a_wrong_setting_is_refused_by_name(app):
    for wrong in ({"max_cost_units": 0}, {"per": "week"}, {"timezone": "Mars/Olympus"}):
        with pytest.raises(ArgumentError, match=next(iter(wrong))):
            app.set_shared_budget("acme", **{"max_cost_units": 1, **wrong})
    assert app.list_shared_budgets() == []


def test_a_name_is_only_text(app, flow):
    names = ["Acme", "acme", "acme:eu", "~'; --", "é {0}"]
    for name in names:
        app.set_shared_budget(name, 3)
        flow.charge_to(name).dispatch()
    Worker(app).run_until_idle()
    assert {b.name: b.cost_units for b in app.list_shared_budgets()} == dict.fromkeys(names, 3)


def test_with_a_period_work_that_does_not_fit_waits_for_the_next(app, flow, sandbox):
    app.set_shared_budget("acme", 7, per="day")
    for _ in range(5):
        flow.charge_to("acme").dispatch()
    for moment, completed, spent in [("01 23:59", 2, 6), ("02 00:01", 4, 6), ("03 00:01", 5, 3)]:
        move_to(sandbox, f"2080-03-{moment}")
        app.set_shared_budget("acme", 7, per="day")  # As an app does at every start.
        assert (outcomes(app)["completed"], balance(app)) == (completed, (spent, 0))
    move_to(sandbox, "2080-06-01 08:00")
    assert balance(app) == (0, 0)


def test_a_refusal_that_escapes_waits_for_the_next_period_and_uses_no_attempt(app, sandbox):
    calls = []

    @app.step(max_attempts=1)
    def ask(ctx):
        calls.append(ctx.attempt)
        with ctx.spend(up_to=60):
            pass

    app.set_shared_budget("acme", 100, per="hour")
    run_id = app.workflow("flow").charge_to("acme").then(ask).then(ask).dispatch()
    move_to(sandbox, "2080-03-01 12:59")
    assert (calls, app.workflow_status(run_id).pending.kind) == ([1, 1], "held_back")
    move_to(sandbox, "2080-03-01 13:01")
    assert (calls, app.workflow_status(run_id).status) == ([1, 1, 1], "completed")
    assert balance(app) == (61, 0)


def test_one_dear_item_does_not_keep_the_cheap_ones_after_it_waiting(app, sandbox):
    @app.step
    def ask(ctx, item):
        with ctx.spend(up_to=item):
            return sandbox.now().hour

    app.set_shared_budget("acme", 100, per="hour")
    flow = app.workflow("flow").charge_to("acme").for_each("items", ask, "hours", concurrency=1)
    assert sandbox.result(flow.dispatch({"items": [60, 60, 5]}))["hours"] == [12, 13, 13]


def test_with_a_period_a_refusal_can_be_caught(app, sandbox):
    @app.step
    def ask(ctx):
        with pytest.raises(BudgetExceededError, match="'acme' allows 10"), ctx.spend(up_to=60):
            pass

    app.set_shared_budget("acme", 10, per="day")
    assert finish(app, app.workflow("flow").charge_to("acme").then(ask)).status == "completed"


def test_a_higher_ceiling_wakes_work_that_waits_for_the_next_period(app, flow, sandbox):
    app.set_shared_budget("acme", 2, per="month")
    status = finish(app, flow.charge_to("acme"))
    assert status.pending.kind == "held_back"
    app.set_shared_budget("acme", 3, per="month")
    assert work_on(app, status.id).status == "completed"


def test_a_hold_that_spans_two_periods_is_charged_to_the_second(app, sandbox):
    @app.step
    def ask(ctx):
        with ctx.spend(up_to=10):
            pass
        with ctx.spend(up_to=60) as hold:
            sandbox.advance(timedelta(hours=1))
            inside = balance(app)
            hold.settle(20)
        return {"inside": inside}

    app.set_shared_budget("acme", 100, per="hour")
    run_id = app.workflow("flow").charge_to("acme").then(ask).dispatch()
    Worker(app, lease_seconds=timedelta(days=1)).run_until_idle()
    assert (app.result(run_id, 0), balance(app)) == ({"inside": [0, 61]}, (21, 0))


PERIODS = [
    ("2080-03-01 12:10", "hour", "Asia/Kolkata", "2080-03-01 12:30"),
    ("2080-03-01 16:00", "day", "Asia/Tokyo", "2080-03-02 15:00"),
    ("2080-03-10 06:00", "day", "America/New_York", "2080-03-11 04:00"),  # A day of 23 hours.
    ("2080-03-31 13:00", "month", "Pacific/Auckland", "2080-04-30 12:00"),
    ("2080-11-03 05:30", "hour", "America/New_York", "2080-11-03 06:00"),  # The first 01:30.
    ("2080-11-03 06:30", "hour", "America/New_York", "2080-11-03 07:00"),  # The second.
    ("2080-12-31 12:00", "month", "UTC", "2081-01-01 00:00"),
]


def test_periods_follow_the_clocks_of_their_time_zone(app, flow, sandbox):
    for now, per, timezone, end in PERIODS:
        move_to(sandbox, now)
        app.set_shared_budget(now, 3, per=per, timezone=timezone)
        assert app.shared_budget(now).period_ends_at == utc(end)
    finish(app, flow.charge_to(now))
    run_id = flow.charge_to(now).dispatch()
    sandbox.result(run_id)
    assert timedelta(0) <= app.workflow_status(run_id).ended_at - utc(end) < timedelta(minutes=1)
