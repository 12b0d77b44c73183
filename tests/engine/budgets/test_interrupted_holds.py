"""However an attempt ends, no hold stays open."""

import asyncio
import threading

import pytest

from reins import RetryLater, Worker
from reins.testing import Sandbox
from support.processes import Deployment
from support.waiting import eventually

from .ledgers import PATIENCE, balance, count, figures, finish, imported, outcomes, work_on


@pytest.fixture
def flow(app):
    app.set_shared_budget("acme", 100)
    return app.workflow("flow").charge_to("acme")


async def stuck(ctx):
    async with ctx.spend(up_to=30):
        await asyncio.Event().wait()


def test_a_timeout_charges_the_hold_in_full(app, flow):
    status = finish(app, flow.then(app.step(stuck), timeout=1, max_attempts=1))
    assert status.failure.error_type == "TimeoutError"
    assert balance(app) == (30, 0)


def test_a_cancelled_run_is_charged_its_open_holds(app, flow):
    run_id = flow.for_each("items", app.step(stuck), "out").dispatch({"items": [1, 2]})
    with Worker(app):
        eventually(lambda: balance(app) == (0, 62), PATIENCE)
        app.cancel(run_id)
        assert balance(app) == (60, 0)
    assert balance(app) == (60, 0)


def test_a_deadline_charges_the_open_holds(app, url):
    with Sandbox(app, url) as sandbox:
        app.set_shared_budget("acme", 100)
        flow = app.workflow("flow").charge_to("acme").must_complete_within(600)
        run_id = flow.then(app.step(stuck)).dispatch()
        with Worker(app, lease_seconds=3600):
            eventually(lambda: balance(app) == (0, 31), PATIENCE)
            sandbox.advance(601)
            eventually(lambda: balance(app) == (30, 0), PATIENCE)
        assert app.workflow_status(run_id).failure.kind == "deadline_exceeded"


def test_items_that_lose_a_race_are_charged_their_holds(app, flow):
    @app.step
    async def race(ctx, item):
        while item == "hare" and count(app, ctx.run_id, "HoldPlaced") < 2:  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        return item if item == "hare" else await stuck(ctx)

    racing = flow.for_each("items", race, "out", mode="first_success")
    status = finish(app, racing, {"items": ["snail", "hare", "slug"]})
    assert (status.state["out"], balance(app)) == (["hare"], (63, 0))


@pytest.mark.parametrize(("settled", "charged"), [(5, 30), (45, 45)])
def test_a_settlement_that_comes_after_the_attempt_closed_can_only_add(
    app, flow, tmp_path, settled, charged
):
    closed = threading.Event()

    @app.step
    def ask(ctx):
        with ctx.spend(up_to=30) as hold:
            closed.wait(PATIENCE)
            hold.settle(settled)
            done.set()

    run_id, done = flow.then(ask).dispatch(), threading.Event()
    with Worker(app):
        eventually(lambda: balance(app) == (0, 31), PATIENCE)
        app.cancel(run_id)
        closed.set()
        assert done.wait(PATIENCE)
    status = app.workflow_status(run_id)
    assert (status.status, status.budget["cost_units"]) == ("cancelled", charged)
    assert (balance(app), app.replay(run_id)) == ((charged, 0), status)
    assert imported(app, run_id, tmp_path) == status.budget


def test_an_overrun_after_a_timeout_fails_the_run_whose_budget_it_breaks(app, flow):
    inside = threading.Event()

    @app.step(timeout=0.3, max_attempts=100, backoff=[0])
    def ask(ctx):
        if inside.is_set():
            raise RetryLater(3600)
        with ctx.spend(up_to=30) as hold:
            inside.set()
            eventually(lambda: ctx.cancelled, PATIENCE)
            hold.settle(150)

    run_id = flow.then(ask).dispatch()
    with Worker(app):
        failure = eventually(lambda: app.workflow_status(run_id).failure, PATIENCE)
    assert (figures(failure), balance(app)) == (("shared_budget", 100, 150), (150, 0))


def test_a_hold_that_was_given_up_before_its_block_costs_nothing(app, flow):
    @app.step
    async def ask(ctx):
        entering = asyncio.create_task(stuck(ctx))
        await asyncio.sleep(0)
        entering.cancel()
        async with ctx.spend(up_to=1):
            pass
        while balance(app) != (1, 1):  # noqa: ASYNC110
            await asyncio.sleep(0.01)

    assert finish(app, flow.then(ask, timeout=30, max_attempts=1)).status == "completed"
    assert balance(app) == (2, 0)


def test_a_worker_that_stops_past_its_grace_leaves_no_hold_open(app, flow):
    is_inside = threading.Event()  # A hold whose block was never entered is released.

    @app.step(max_attempts=1)
    async def spending(ctx):
        async with ctx.spend(up_to=30):
            is_inside.set()
            await asyncio.Event().wait()

    run_id = flow.then(spending).dispatch()
    with Worker(app, grace_seconds=0, lease_seconds=1):
        assert is_inside.wait(PATIENCE)
        assert balance(app) == (0, 31)
    eventually(lambda: work_on(app, run_id).status == "failed", PATIENCE)
    assert balance(app) == (30, 0)


CRASHING = """
@app.step
def ask(ctx):
    with ctx.spend(up_to=30) as hold:
        hold.settle(10)
    with ctx.spend(up_to=60):
        note("spending")
        wait_at("never")

flow = app.workflow("flow").charge_to("acme").then(ask)
"""


def test_a_crash_keeps_what_was_settled_and_charges_what_was_held(url, tmp_path):
    with Deployment(tmp_path, url, CRASHING) as deployment:
        app = deployment.app
        app.set_shared_budget("acme", 100)
        run_id = deployment.module.flow.dispatch()
        worker = deployment.worker(lease_seconds=2)
        deployment.noted("spending")
        worker.kill()
        with Worker(app):
            eventually(lambda: outcomes(app) == {"failed": 1}, PATIENCE)
        assert figures(app.workflow_status(run_id).failure) == ("shared_budget", 100, 101)
        assert balance(app) == (70, 0)
