"""Holds get room in the order they asked, and cost nothing while they wait."""

import asyncio
import threading
from collections import defaultdict

import pytest

from reins import RunFailedError, Worker
from reins.application.reins import runtime_of
from reins.domain.run import places
from reins.infrastructure.maintenance import verifying
from reins.infrastructure.maintenance.rebuilding import rebuild
from reins.workers.engine import agenda, claims, slots
from reins.workers.engine.decisions import Decider
from reins.workers.handlers.placements import Placement
from support.processes import Deployment
from support.sql import execute
from support.waiting import eventually

from .ledgers import PATIENCE, balance, count, finish, imported, let_the_worker_go_round, outcomes

STYLES = ["sync", "async", "plain_with"]


class Desk:
    """Runs that each ask for one hold, and keep it until they are released."""

    def __init__(self, app, limit=100):
        self.app, self.served, self.calls = app, [], []
        self._releases = defaultdict(threading.Event)
        app.set_shared_budget("acme", limit)

        @app.step
        def sync(ctx, state):
            self.calls.append(state["name"])
            with ctx.spend(up_to=state["up_to"]) as hold:
                hold.settle(self._stay(state))

        @app.step(name="async")
        async def waiting(ctx, state):
            self.calls.append(state["name"])
            async with ctx.spend(up_to=state["up_to"]) as hold:
                hold.settle(await asyncio.to_thread(self._stay, state))

        @app.step
        async def plain_with(ctx, state):
            self.calls.append(state["name"])
            with ctx.spend(up_to=state["up_to"]) as hold:
                hold.settle(await asyncio.to_thread(self._stay, state))

    def send(self, name, up_to, style="sync", *, settles=0, stays=False, on="acme", **options):
        if not stays:
            self.release(name)
        workflow = self.app.workflow("ask").then(style, **{"cost_units": 0} | options)
        return workflow.dispatch({"name": name, "up_to": up_to, "settles": settles}, charge_to=on)

    def hold(self, name, up_to, **options):
        run_id = self.send(name, up_to, stays=True, **options)
        eventually(lambda: name in self.served, PATIENCE)
        return run_id

    def queue(self, *arguments, **options):
        run_id = self.send(*arguments, **options)
        eventually(lambda: count(self.app, run_id, "HoldQueued"), PATIENCE)
        return run_id

    def release(self, name):
        self._releases[name].set()

    def _stay(self, state):
        self.served.append(state["name"])
        self._releases[state["name"]].wait(PATIENCE)
        return state["settles"]


@pytest.fixture
def desk(app):
    desk = Desk(app)
    with Worker(app, grace_seconds=0):
        yield desk


def waiting_rows(url):
    return execute(url, "SELECT count(*) FROM reins_waiting_holds")[0][0]


@pytest.mark.parametrize("style", STYLES)
def test_a_small_hold_does_not_pass_a_large_one_on_another_worker(app, desk, style, tmp_path):
    with Worker(app, grace_seconds=0):
        desk.hold("holder", 50)
        large = desk.queue("large", 96, style)
        smalls = [desk.queue(f"small {number}", 5, style) for number in range(3)]
        pending = app.workflow_status(large).pending
        assert "96 units is waiting in ctx.spend for room in the shared budget 'acme'" in str(
            pending
        )
        desk.release("holder")
        for run_id in smalls:
            app.result(run_id, PATIENCE)
    assert desk.served[:2] == ["holder", "large"]
    assert desk.calls.count("large") == (2 if style == "plain_with" else 1)
    assert imported(app, large, tmp_path) == app.replay(large).budget


@pytest.mark.parametrize("scope", ["max_cost_units", "max_tree_cost_units"])
def test_a_runs_own_items_are_served_in_the_order_they_asked(app, scope):
    amounts, served, release = [50, 96, 5, 97, 6], [], threading.Event()

    @app.step
    def ask(ctx, item):
        asked = lambda: sum(count(app, ctx.run_id, kind) for kind in ("HoldPlaced", "HoldQueued"))  # noqa: E731
        eventually(lambda: asked() >= amounts.index(item), PATIENCE)
        with ctx.spend(up_to=item) as hold:
            served.append(item)
            release.wait(PATIENCE)
            hold.settle(0)

    workflow = getattr(app.workflow("flow"), scope)(100).for_each("items", ask, "out", cost_units=0)
    with Worker(app, concurrency=2), Worker(app, concurrency=2):
        run_id = workflow.dispatch({"items": amounts})
        eventually(lambda: count(app, run_id, "HoldQueued") == 4, PATIENCE)
        release.set()
        app.result(run_id, PATIENCE)
    assert served == amounts


def test_steps_with_declared_costs_do_not_use_up_what_a_hold_waits_for(app, desk):
    desk.hold("holder", 50, settles=15)
    large = desk.queue("large", 70)
    cheap = (
        app.workflow("cheap").charge_to("acme").then(app.step(name="x")(lambda: None), cost_units=5)
    )
    steps = [cheap.dispatch() for _ in range(8)]
    eventually(lambda: sum(count(app, run_id, "HeldBack") for run_id in steps) == 5, PATIENCE)
    desk.release("holder")
    for run_id in (large, *steps):
        app.result(run_id, PATIENCE)
    assert balance(app) == (55, 0)


def test_a_step_that_a_waiting_hold_kept_out_starts_when_it_leaves_the_line(app, desk):
    desk.hold("holder", 50)
    large, step = desk.queue("large", 96), desk.send("step", 0, cost_units=20)
    eventually(lambda: count(app, step, "HeldBack"), PATIENCE)
    let_the_worker_go_round(app)
    app.cancel(large)
    app.result(step, 10)


def test_a_hold_that_can_no_longer_fit_is_refused_and_blocks_nobody(app, desk):
    desk.hold("spender", 30, settles=30)
    desk.hold("slow", 30)
    large, small = desk.queue("large", 80), desk.queue("small", 10)
    desk.release("spender")
    app.result(small, PATIENCE)
    with pytest.raises(RunFailedError, match="allows 100, and it needs 110"):
        app.result(large, PATIENCE)


@pytest.mark.parametrize("raising", ["set_shared_budget", "top_up"])
def test_a_higher_limit_lets_a_waiting_hold_in(app, desk, raising):
    desk.hold("holder", 50)
    large = desk.queue("large", 96)
    getattr(app, raising)("acme", 200)
    app.result(large, PATIENCE)


def test_a_live_reader_is_told_that_a_hold_waits(app, desk):
    desk.hold("holder", 50)
    chunk = next(iter(app.stream(desk.queue("large", 96))))
    assert (chunk.kind, chunk.step) == ("waiting", "sync")
    assert "the shared budget 'acme'" in str(chunk.value)


def test_a_later_item_gives_way_though_it_waits_for_another_budget(app):
    """It waits in the run's line, while its declared cost keeps the first out of the shared one."""
    app.set_shared_budget("acme", 97)
    served, both = [], threading.Barrier(2)

    @app.step
    def ask(ctx, item):
        if not count(app, ctx.run_id, "AttemptDeferred"):
            both.wait(PATIENCE)
            eventually(lambda: item == 96 or count(app, ctx.run_id, "HoldQueued"), PATIENCE)
        with ctx.spend(up_to=item) as hold:
            served.append(item)
            hold.settle(0)

    flow = app.workflow("flow").charge_to("acme").max_cost_units(100).for_each("items", ask, "out")
    assert finish(app, flow, {"items": [96, 5]}).status == "completed"
    assert served == [96, 5]


@pytest.mark.parametrize("style", STYLES)
def test_a_cancelled_waiter_leaves_the_line(app, url, desk, style):
    desk.hold("holder", 50)
    large, small = desk.queue("large", 96, style), desk.queue("small", 5)
    app.cancel(large)
    app.result(small, PATIENCE)
    assert (desk.served, waiting_rows(url)) == (["holder", "small"], 0)


def test_a_waiter_whose_step_times_out_leaves_the_line(app, desk):
    desk.hold("holder", 50)
    large = desk.queue("large", 96, timeout=1, max_attempts=1)
    app.result(desk.send("small", 5), PATIENCE)
    assert app.workflow_status(large).failure.error_type == "TimeoutError"


def test_a_handler_that_stops_waiting_leaves_the_line_and_goes_on(app, desk):
    give_up, leave = threading.Event(), threading.Event()

    @app.step
    async def impatient(ctx):
        asking = asyncio.create_task(ctx.spend(up_to=96).__aenter__())
        await asyncio.to_thread(give_up.wait, PATIENCE)
        asking.cancel()
        await asyncio.to_thread(leave.wait, PATIENCE)

    desk.hold("holder", 50)
    run_id = app.workflow("impatient").charge_to("acme").then(impatient).dispatch()
    eventually(lambda: count(app, run_id, "HoldQueued"), PATIENCE)
    small = desk.queue("small", 5)
    give_up.set()
    app.result(small, PATIENCE)
    leave.set()
    app.result(run_id, PATIENCE)
    assert count(app, run_id, "HoldPlaced") == 0


def test_a_hold_that_waits_for_its_users_budget_is_in_nobody_elses_way(app, desk):
    for user in ("ann", "bob"):
        app.set_shared_budget(user, 40)
    desk.hold("ann 0", 40, on=["acme", "ann"])
    waiting = [desk.queue(f"ann {number}", 40, on=["acme", "ann"]) for number in (1, 2, 3)]
    app.result(desk.send("bob", 40, on=["bob", "acme"]), PATIENCE)
    desk.release("ann 0")
    app.result(waiting[-1], PATIENCE)
    assert desk.served == ["ann 0", "bob", "ann 1", "ann 2", "ann 3"]


def test_a_hold_keeps_its_place_in_one_budget_while_it_waits_for_the_next(app, desk):
    app.set_shared_budget("ann", 60)
    desk.hold("holder", 50)
    desk.queue("large", 60, on=["acme", "ann"])
    small = desk.queue("small", 5, on="ann")
    desk.release("holder")
    app.result(small, PATIENCE)
    assert desk.served == ["holder", "large", "small"]


def test_an_inner_hold_passes_one_that_waits_for_its_outer_hold(app, desk):
    is_inside, go_on = threading.Event(), threading.Event()

    @app.step
    def nested(ctx):
        with ctx.spend(up_to=40) as outer:
            is_inside.set()
            go_on.wait(PATIENCE)
            with ctx.spend(up_to=10) as inner:
                inner.settle(0)
            outer.settle(0)

    run_id = app.workflow("nested").charge_to("acme").then(nested).dispatch()
    assert is_inside.wait(PATIENCE)
    large = desk.queue("large", 95)
    go_on.set()
    assert (app.result(run_id, PATIENCE), app.result(large, PATIENCE)["name"]) == ({}, "large")


def test_a_step_with_a_timeout_does_not_spend_it_waiting_for_a_declared_cost(app, desk):
    dear = desk.hold("dear", 0, cost_units=60)
    large = desk.queue("large", 70, timeout=30)
    assert app.workflow_status(large).pending.kind == "held_back"
    app.cancel(dear)
    app.result(large, PATIENCE)
    assert (count(app, large, "AttemptDeferred"), count(app, large, "AttemptFailed")) == (1, 0)


@pytest.mark.parametrize("style", ["sync", "async"])
def test_waiting_handlers_leave_their_slots_to_others_and_need_one_to_go_on(app, style):
    desk = Desk(app)
    with Worker(app, concurrency=2, grace_seconds=0):
        desk.hold("holder", 100)
        waiting = [desk.queue(number, 10, style, stays=True) for number in range(5)]
        app.result(app.workflow("bystander").then(app.step(name="x")(lambda: None)).dispatch(), 20)
        desk.release("holder")
        eventually(lambda: len(desk.served) == 3, PATIENCE)
        let_the_worker_go_round(app)
        assert sorted(desk.served[1:]) == [0, 1]
        for number, run_id in enumerate(waiting):
            desk.release(number)
            app.result(run_id, PATIENCE)


def test_only_the_hold_that_can_go_is_decided_again_and_no_poll_finds_it(app, monkeypatch):
    desk, decided, apply = Desk(app), [], Placement.apply
    monkeypatch.setattr(Placement, "apply", lambda *given: decided.append(apply(*given)))
    for module in (agenda, claims):
        monkeypatch.setattr(module, "POLL_SECONDS", 3600)
    with Worker(app, concurrency=1, grace_seconds=0):
        desk.hold("holder", 60)
        with Worker(app, grace_seconds=0):
            for number in range(6):
                desk.queue(number, 60, stays=True)
            decided.clear()
            desk.release("holder")
            eventually(lambda: 0 in desk.served, PATIENCE)
            let_the_worker_go_round(app)
            assert len(decided) == 1


@pytest.mark.parametrize("is_gather", [False, True])
def test_a_fan_out_stops_joining_a_long_line_and_its_other_work_goes_on(
    app, monkeypatch, is_gather
):
    monkeypatch.setattr(places, "MOST_WAITING", 3)
    desk, asked = Desk(app), []
    other = app.step(lambda: desk.release("holder"), name="other")

    @app.step
    def ask(ctx, item):
        asked.append(item)
        with ctx.spend(up_to=50) as hold:
            hold.settle(0)

    @app.workflow("flow").as_code
    async def flow(run, state):
        steps = (run.step(ask, item=item) for item in range(20))
        asking = asyncio.gather(*(steps if is_gather else [run.for_each(range(20), ask)]))
        await run.wait_for_signal("go")
        await asyncio.gather(run.step(other), asking)

    with Worker(app, concurrency=2, grace_seconds=0):
        desk.hold("holder", 60)
        run_id = flow.dispatch(charge_to="acme")
        eventually(lambda: count(app, run_id, "HoldQueued") == 3, PATIENCE)
        let_the_worker_go_round(app)
        assert len(asked) == 3
        app.signal(run_id, "go")
        app.result(run_id, PATIENCE)
    assert sorted(asked) == [*range(20)]


def test_a_handler_at_work_is_not_decided_again_for_what_other_runs_do(app, desk, monkeypatch):
    holder, decided, decide = desk.hold("holder", 60), [], Decider.decide
    let_the_worker_go_round(app)
    monkeypatch.setattr(
        Decider, "decide", lambda *given: decided.append(given[1].id) or decide(*given)
    )
    app.cancel(desk.hold("other", 1))
    let_the_worker_go_round(app)
    let_the_worker_go_round(app)
    assert decided
    assert holder not in decided
    desk.release("holder")
    desk.release("other")


def test_a_crowded_worker_starts_no_more_steps_that_would_only_wait(app, monkeypatch):
    monkeypatch.setattr(slots, "_CROWD", 3)
    desk = Desk(app)
    with Worker(app, concurrency=2, grace_seconds=0):
        desk.hold("holder", 100)
        runs = [desk.send(number, 100) for number in range(12)]
        eventually(lambda: sum(count(app, run, "HeldBack") for run in runs) == 8, PATIENCE)
        app.result(app.workflow("bystander").then(app.step(name="x")(lambda: None)).dispatch(), 20)
        assert len(desk.calls) == 1 + 4
        desk.release("holder")
        eventually(lambda: outcomes(app) == {"completed": 14}, PATIENCE)
    assert len(desk.calls) == 1 + 12


def test_steps_parked_at_a_closed_line_go_on_though_the_budget_is_spent_to_the_last_unit(
    app, monkeypatch
):
    monkeypatch.setattr(slots, "_CROWD", 1)
    app.set_shared_budget("exact", 10)
    may_settle = threading.Event()

    @app.step(max_attempts=1)
    def ask(ctx):
        with ctx.spend(up_to=10) as hold:
            may_settle.wait(PATIENCE)
            hold.settle(10)

    flow = app.workflow("w").charge_to("exact").then(ask, cost_units=0)
    with Worker(app, concurrency=2, grace_seconds=0):
        runs = [flow.dispatch() for _ in range(6)]
        eventually(lambda: any(count(app, run, "HeldBack") for run in runs), PATIENCE)
        may_settle.set()
        eventually(lambda: outcomes(app) == {"completed": 1, "failed": 5}, PATIENCE)


@pytest.mark.parametrize("style", STYLES)
def test_a_worker_that_stops_hands_its_waiters_over_without_using_an_attempt(app, style):
    desk = Desk(app)
    with Worker(app, concurrency=1):
        desk.hold("holder", 60)
        with Worker(app, grace_seconds=PATIENCE):
            run_id = desk.queue("waiter", 60, style, max_attempts=1)
        desk.release("holder")
        assert app.result(run_id, PATIENCE)["name"] == "waiter"


def test_the_line_is_verified_and_rebuilt_from_the_log(app, url, desk):
    store = runtime_of(app).store
    desk.hold("holder", 50)
    large = desk.queue("large", 96)
    assert not verifying.verify(store)
    execute(url, "UPDATE reins_waiting_holds SET number = 99")
    assert rebuild(store).repaired["reins_waiting_holds"] == 2
    desk.release("holder")
    app.result(large, PATIENCE)


DOOMED = """
@app.step(max_attempts=1)
def ask(ctx):
    with ctx.spend(up_to=96):
        pass

flow = app.workflow("flow").charge_to("acme").then(ask)
"""


def test_a_dead_workers_place_is_given_up_when_its_lease_runs_out(url, tmp_path):
    with Deployment(tmp_path, url, DOOMED) as deployment:
        app, doomed = deployment.app, deployment.module.flow
        desk, worker = Desk(app), deployment.worker(lease_seconds=2)
        with Worker(app, concurrency=1, grace_seconds=0):
            desk.hold("holder", 50)
            large = doomed.dispatch()
            eventually(lambda: count(app, large, "HoldQueued"), PATIENCE)
            with Worker(app, grace_seconds=0):
                small = desk.queue("small", 5)
                worker.kill()
                app.result(small, PATIENCE)
            assert app.workflow_status(large).failure.error_type == "WorkerLost"
            desk.release("holder")
