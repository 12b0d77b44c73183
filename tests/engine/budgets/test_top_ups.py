"""A top-up raises a limit, and the runs that the budget stopped or holds back go on."""

import threading
from datetime import timedelta

import pytest

from reins import ArgumentError, Worker
from reins.application.reins import runtime_of
from reins.domain.commands import children, controls, progression, settings
from reins.domain.values import ids
from reins.infrastructure.database.writes import Write
from reins.infrastructure.maintenance import verifying
from reins.infrastructure.projections import stopped_runs
from support.sql import execute
from support.waiting import eventually

from .ledgers import PATIENCE, balance, count, finish, outcomes, work_on


@pytest.fixture
def flow(app):
    return app.workflow("flow").then(app.step(name="work", cost_units=3)(lambda: None))


def limit(app, name="acme"):
    return app.shared_budget(name).max_cost_units


def test_it_lasts_for_the_period_whatever_is_set_meanwhile(app, sandbox, flow):
    terms = {"per": "day", "timezone": "Asia/Tokyo", "warn_at": 0.9}
    app.set_shared_budget("acme", 3, **terms)
    sandbox.jump(app.shared_budget("acme").period_ends_at - sandbox.now())
    app.dispatch_many(flow, [{}] * 4, charge_to="acme")
    sandbox.run_until_idle()
    app.top_up("acme", 3, reason="Invoice 7")
    app.set_shared_budget("acme", 3, **terms)
    app.set_shared_budget("acme", 4, **terms)
    sandbox.run_until_idle()
    assert (limit(app), outcomes(app)) == (7, {"completed": 2, "running": 2})
    assert {name: getattr(app.shared_budget("acme"), name) for name in terms} == terms
    sandbox.advance(timedelta(days=1))
    assert (limit(app), outcomes(app)) == (4, {"completed": 3, "running": 1})
    assert verifying.verify(runtime_of(app).store) == []


def test_a_key_is_used_once_for_each_budget(app):
    app.set_budget_template("*", 1)
    for name, key in [("acme", "pay-1")] * 2 + [("acme", None)] * 2 + [("globex", "pay-1")]:
        app.top_up(name, 10, idempotency_key=key)
    app.set_budget_template("*", 2)
    assert (limit(app), limit(app, "globex")) == (32, 12)


def test_only_the_runs_that_this_budget_stopped_go_on(app, flow):
    app.set_budget_template("*", 1)
    own = finish(app, flow.max_cost_units(1).charge_to("acme"))
    other = finish(app, flow.charge_to(["globex", "acme"]))
    stopped = app.dispatch_many(flow, [{}] * 250, charge_to="acme")
    Worker(app).run_until_idle()
    app.top_up("acme", 749)
    assert {run.id for run in app.list_workflows(status="running")} == {*stopped}
    Worker(app).run_until_idle()
    assert (outcomes(app), balance(app)) == ({"completed": 250, "failed": 2}, (750, 0))
    assert [app.workflow_status(each.id) for each in (own, other)] == [own, other]


@pytest.mark.parametrize("does_caller_die", [False, True])
def test_parents_go_on_with_their_children(app, flow, monkeypatch, does_caller_die):
    app.set_shared_budget("acme", 3)
    middle = app.workflow("middle").start_workflows("items", flow).wait_for_workflows()
    top = app.workflow("top").charge_to("acme").run_workflow(middle, "out")
    status = finish(app, top, {"items": [1, 2, 3]})
    assert outcomes(app) == {"completed": 1, "failed": 4}
    with monkeypatch.context() as patch:
        if does_caller_die:
            patch.setattr(stopped_runs, "due_to_go_on", lambda *_: ())
        app.top_up("acme", 6)
    assert outcomes(app)["failed"] == 4 * does_caller_die
    assert work_on(app, status.id).status == "completed"
    assert [event.type for event in app.history(status.id)].count("Retried") == 1
    assert verifying.verify(runtime_of(app).store) == []


def before_first(monkeypatch, owner, name, action):
    """Do something ahead of the next call of this function."""
    original = getattr(owner, name)

    def interrupted(*args):
        monkeypatch.setattr(owner, name, original)
        action(*args)
        return original(*args)

    monkeypatch.setattr(owner, name, interrupted)


@pytest.mark.parametrize("is_of_tree", [False, True])
@pytest.mark.parametrize("does_parent_fail_first", [False, True])
def test_a_parent_that_is_just_hearing_of_the_stop_goes_on(
    app, flow, monkeypatch, is_of_tree, does_parent_fail_first
):
    def give_room(parent, child_id, child):
        def fail(run):
            children.hear(run, child_id, child)
            progression.advance(run, run.now)
            assert run.has_ended

        def fail_parent(*_):
            runtime_of(app).change(parent.id, fail)

        if does_parent_fail_first:
            before_first(monkeypatch, controls, "retry", fail_parent)
        if is_of_tree:
            app.raise_budget(parent.id, max_tree_cost_units=3)
        else:
            app.top_up("acme", 1)

    app.set_shared_budget("acme", 2)
    top = app.workflow("top").run_workflow(flow, "out")
    before_first(monkeypatch, children, "hear", give_room)
    finish(app, top.max_tree_cost_units(2) if is_of_tree else top.charge_to("acme"))
    assert outcomes(app) == {"completed": 2}


def test_the_child_of_a_cancelled_run_stays_stopped(app, flow):
    app.set_shared_budget("acme", 1)
    parent = app.workflow("parent").start_workflows("items", flow).wait_for_signal("never")
    app.cancel(finish(app, parent.charge_to("acme"), {"items": [1]}).id)
    app.top_up("acme", 10)
    Worker(app).run_until_idle()
    assert outcomes(app) == {"cancelled": 1, "failed": 1}


def test_a_run_that_was_refused_just_before_the_top_up_is_not_missed(app):
    @app.step
    def ask(ctx):
        try:
            with ctx.spend(up_to=5):
                pass
        finally:
            app.top_up("acme", 5, idempotency_key="once")

    app.set_shared_budget("acme", 2)
    assert finish(app, app.workflow("flow").charge_to("acme").then(ask)).status == "completed"


def test_a_run_that_the_first_release_stopped_is_found(app, url, flow):
    app.set_budget_template("*", 1)
    ours, theirs = (finish(app, flow.charge_to(name)).id for name in ("acme", "globex"))
    execute(url, "UPDATE reins_stopped_runs SET meter = ''")  # As the upgrade leaves them.
    assert verifying.verify(runtime_of(app).store) == []
    app.top_up("acme", 2)
    assert [work_on(app, run_id).status for run_id in (ours, theirs)] == ["completed", "failed"]
    app.top_up("globex", 2)
    assert work_on(app, theirs).status == "completed"


def test_a_purged_run_is_forgotten(app, flow):
    app.set_shared_budget("acme", 1)
    app.purge(finish(app, flow.charge_to("acme")).id)
    app.top_up("acme", 5)
    assert verifying.verify(runtime_of(app).store) == []


def test_a_bad_top_up_changes_nothing(app, url):
    app.set_shared_budget("acme", 5)
    for name, amount, cause in [
        *[("acme", amount, "cost_units must") for amount in (0, -1, 1.5, True, "5")],
        ("acme", 2**53, "at most"),
        ("acne", 5, "no shared budget 'acne'"),
    ]:
        with pytest.raises(ArgumentError, match=cause):
            app.top_up(name, amount)
    assert (limit(app), len(execute(url, "SELECT 1 FROM reins_events"))) == (5, 1)


def test_a_template_takes_no_top_up(app):
    app.set_budget_template("user:*", 5)
    with pytest.raises(ArgumentError, match=r"'user:\*' is a template"):
        app.top_up("user:*", 5)
    assert app.list_shared_budgets() == []


def test_a_setting_that_lands_after_midnight_leaves_the_new_day_alone(app, sandbox, flow):
    app.set_shared_budget("acme", 5, per="day")
    store = runtime_of(app).store
    late = store.setting(ids.stream_id("shared_budget", "acme"))
    settings.set_shared_budget(late, "acme", settings.Terms(6, "day"))
    sandbox.jump(app.shared_budget("acme").period_ends_at - sandbox.now())
    sandbox.result(flow.dispatch(charge_to="acme"))
    app.top_up("acme", 10)
    store.save_setting(late, write := Write())
    store.writer.commit(write)
    assert (limit(app), balance(app)) == (16, (3, 0))


def test_a_stopped_session_goes_on_unless_it_was_ended(app):
    work = app.step(name="work", cost_units=3)(lambda: None)

    @app.workflow("chat").as_code
    async def chat(run, state):
        message = await run.receive("say")
        message.reply(await run.step(work) or "Hello")

    app.set_shared_budget("acme", 1)
    kept, _ = (app.signal(app.session(chat, key, charge_to="acme"), "say") for key in "ab")
    Worker(app).run_until_idle()
    app.end_session("b")
    app.top_up("acme", 10)
    Worker(app).run_until_idle()
    assert (app.wait_for_reply(kept, 0), balance(app)) == ("Hello", (3, 0))
    assert verifying.verify(runtime_of(app).store) == []


@pytest.mark.parametrize("by_template", [False, True])
def test_a_hold_that_waits_for_another_gets_the_new_room(app, by_template):
    both = threading.Barrier(2, timeout=PATIENCE)

    @app.step(max_attempts=1)
    def ask(ctx):
        with ctx.spend(up_to=6):
            both.wait()

    app.set_budget_template("user:*", 10)
    flow = app.workflow("flow").then(ask, cost_units=0).charge_to("user:7")
    run_ids = app.dispatch_many(flow, [{}] * 2)
    with Worker(app):
        eventually(lambda: any(count(app, run_id, "HoldQueued") for run_id in run_ids))
        if by_template:
            app.set_budget_template("user:*", 12)
        else:
            app.top_up("user:7", 2)
        assert [app.result(run_id, PATIENCE) for run_id in run_ids] == [{}, {}]
