"""Work that is kept out only by other work in flight waits, and does not pay twice for waiting."""

import asyncio
import threading

import pytest

from reins import BudgetExceededError, Worker
from reins.testing import Sandbox
from reins.workers.engine.line_watch import LineWatch
from support.waiting import eventually

from .ledgers import (
    PATIENCE,
    balance,
    count,
    figures,
    finish,
    imported,
    let_the_worker_go_round,
    outcomes,
)

SCOPES = ["max_cost_units", "max_tree_cost_units", "shared_budget"]


def capped(app, scope, limit):
    if scope == "shared_budget":
        app.set_shared_budget("acme", limit)
        return app.workflow("flow").charge_to("acme")
    return getattr(app.workflow("flow"), scope)(limit)


class Holder:
    """A run that keeps `up_to` and its declared cost set aside until it is released."""

    def __init__(self, app, up_to, settles, cost_units=1):
        self.release = threading.Event()

        @app.step(cost_units=cost_units)
        def holder(ctx):
            with ctx.spend(up_to=up_to) as hold:
                self.release.wait(PATIENCE)
                hold.settle(settles)

        self.id = app.workflow("holder").charge_to("acme").then(holder).dispatch()
        eventually(lambda: balance(app) == (0, up_to + cost_units), PATIENCE)


@pytest.fixture
def flow(app):
    """On a shared budget of 100, with a worker in the background."""
    flow = capped(app, "shared_budget", 100)
    with Worker(app, grace_seconds=0):
        yield flow


@pytest.mark.parametrize("scope", SCOPES)
def test_items_whose_holds_do_not_fit_together_take_turns(app, scope):
    inside, most = set(), []

    @app.step
    async def ask(ctx, item):
        async with ctx.spend(up_to=60) as hold:
            inside.add(item)
            await asyncio.sleep(0.01)
            most.append(len(inside))
            inside.remove(item)
            hold.settle(2)

    fanned = capped(app, scope, 100).for_each("items", ask, "out")
    status = finish(app, fanned, {"items": list(range(5))})
    assert (status.status, status.budget["cost_units"], most) == ("completed", 15, [1] * 5)
    assert count(app, status.id, "AttemptStarted") == 5


@pytest.mark.parametrize("scope", SCOPES)
def test_a_plain_with_on_the_loop_steps_back_once_and_does_not_spin(app, scope, tmp_path):
    release, calls = threading.Event(), []

    @app.step
    async def ask(ctx, item):
        calls.append(item)
        with ctx.spend(up_to=60) as hold:
            await asyncio.to_thread(release.wait, PATIENCE)
            hold.settle(2)

    run_id = capped(app, scope, 100).for_each("items", ask, "out").dispatch({"items": [0, 1]})
    with Worker(app):
        eventually(lambda: count(app, run_id, "AttemptDeferred"), PATIENCE)
        let_the_worker_go_round(app)
        release.set()
        app.result(run_id, PATIENCE)
    assert (len(calls), app.workflow_status(run_id).budget["cost_units"]) == (3, 6)
    assert imported(app, run_id, tmp_path) == app.replay(run_id).budget


def test_a_step_whose_declared_cost_is_kept_out_waits_and_says_why(app, flow):
    holder = Holder(app, up_to=90, settles=5)
    run_id = flow.then(app.step(name="dear", cost_units=50)(lambda: None)).dispatch()
    eventually(lambda: app.workflow_status(run_id).pending.kind == "held_back", PATIENCE)
    assert "the shared budget 'acme'" in app.workflow_status(run_id).pending.message
    holder.release.set()
    app.result(run_id, PATIENCE)
    eventually(lambda: balance(app) == (56, 0), PATIENCE)


@pytest.mark.parametrize("per", [None, "month"])
@pytest.mark.parametrize("rival", [(80, 80, 1), (0, 0, 81)], ids=["hold", "declared cost"])
def test_a_handler_that_waited_in_vain_can_still_catch_the_refusal(app, flow, rival, per):
    app.set_shared_budget("acme", 100, per=per)
    holder, asking = Holder(app, *rival), threading.Event()

    @app.step
    def ask(ctx):
        asking.set()
        try:
            with ctx.spend(up_to=50):
                return {"refused": None}
        except BudgetExceededError as error:
            return {"refused": error.limit}

    run_id = flow.then(ask).dispatch()
    assert asking.wait(PATIENCE)
    let_the_worker_go_round(app)
    holder.release.set()
    assert app.result(run_id, 20) == {"refused": "shared_budget"}


def skip_seconds(app, sandbox, seconds):
    for _ in range(seconds):
        sandbox.jump(1)
        let_the_worker_go_round(app)


def test_a_handler_with_a_hold_open_waits_for_a_slow_holder_and_is_not_rerun(app, url):
    calls = []

    @app.step
    def ask(ctx):
        calls.append(ctx.attempt)
        with ctx.spend(up_to=20) as outer, ctx.spend(up_to=20) as inner:
            inner.settle(1)
            outer.settle(1)

    with Sandbox(app, url) as sandbox, Worker(app, lease_seconds=3600):
        flow = capped(app, "shared_budget", 100)
        holder = Holder(app, up_to=70, settles=0)
        run_id = flow.then(ask).dispatch()
        eventually(lambda: count(app, run_id, "HoldPlaced"), PATIENCE)
        skip_seconds(app, sandbox, 7)
        holder.release.set()
        app.result(run_id, PATIENCE)
        assert (calls, app.workflow_status(run_id).budget["cost_units"]) == ([1], 3)


@pytest.mark.parametrize("scope", SCOPES)
def test_handlers_that_wait_for_each_other_on_two_workers_are_refused_in_the_end(app, url, scope):
    both, calls, refusals = threading.Barrier(2), [], []

    @app.step
    def ask(ctx, item):
        calls.append(item)
        with ctx.spend(up_to=40) as outer:
            both.wait(PATIENCE)
            try:
                with ctx.spend(up_to=30) as inner:
                    inner.settle(1)
            except BudgetExceededError as error:
                refusals.append(figures(error))
            outer.settle(1)

    with Sandbox(app, url) as sandbox, Worker(app, 1, 3600), Worker(app, 1, 3600):
        run_id = capped(app, scope, 100).for_each("items", ask, "out").dispatch({"items": [0, 1]})
        eventually(lambda: skip_seconds(app, sandbox, 1) or refusals, PATIENCE)
        app.result(run_id, PATIENCE)
    assert (sorted(calls), set(refusals)) == ([0, 1], {(scope, 100, 112)})


def test_runs_that_have_only_started_do_not_crowd_out_each_others_holds(app):
    @app.step
    def ask(ctx):
        with ctx.spend(up_to=5):
            pass

    flow = capped(app, "shared_budget", 12).then(ask)
    for _ in range(10):
        flow.dispatch()
    Worker(app).run_until_idle()
    assert (outcomes(app), balance(app)) == ({"completed": 2, "failed": 8}, (12, 0))


def test_a_handler_that_has_spent_is_not_rerun_to_make_room(app, flow):
    rival, calls = Holder(app, up_to=0, settles=0, cost_units=60), []

    @app.step
    def ask(ctx):
        calls.append(ctx.attempt)
        for _ in range(2):
            with ctx.spend(up_to=30):
                pass

    run_id = flow.then(ask).dispatch()
    eventually(lambda: count(app, run_id, "HoldSettled"), PATIENCE)
    let_the_worker_go_round(app)
    app.cancel(rival.id)
    rival.release.set()
    app.result(run_id, PATIENCE)
    assert (calls, balance(app)) == ([1], (61, 0))


def test_the_status_tells_of_a_hold_that_is_kept_waiting(app, flow):
    holder = Holder(app, up_to=80, settles=1)

    @app.step
    def ask(ctx):
        with ctx.spend(up_to=50) as hold:
            hold.settle(1)

    run_id = flow.then(ask).dispatch()

    eventually(lambda: "ctx.spend" in str(app.workflow_status(run_id).pending), PATIENCE)
    assert "ctx.spend" not in str(app.workflow_status(holder.id).pending)
    holder.release.set()
    assert app.result(run_id, PATIENCE) == {}


def test_a_hold_is_called_though_its_line_had_no_room_just_as_it_was_read(app, monkeypatch):
    can_go, missed = LineWatch._can_go, []

    def miss_once(watch, name, outline):
        """As if another worker took the room between the two readings, and gave it back."""
        found = can_go(watch, name, outline)
        if missed or not found:
            return found
        missed.append(name)
        return []

    @app.step
    def ask(item, ctx):
        with ctx.spend(up_to=80) as hold:
            eventually(lambda: any(e.type == "HoldQueued" for e in app.history(ctx.run_id)))
            hold.settle(1)

    monkeypatch.setattr(LineWatch, "_can_go", miss_once)
    app.set_shared_budget("acme", 100)
    flow = app.workflow("w").charge_to("acme").for_each("items", ask, "out", cost_units=0)
    with Worker(app):
        app.result(flow.dispatch({"items": [1, 2]}), PATIENCE)
    assert missed
