"""What a handler settles is recorded, even after its worker has stopped."""

import asyncio
import threading

import pytest

from reins import Worker
from support.waiting import eventually

from .ledgers import PATIENCE, balance, work_on


@pytest.fixture
def flow(app):
    app.set_shared_budget("acme", 100)
    return app.workflow("flow").charge_to("acme")


@pytest.mark.parametrize(
    ("settled", "is_taken_over", "charged"), [(5, False, 5), (45, False, 45), (45, True, 45)]
)
def test_a_thread_that_outlives_its_worker_still_settles(
    app, flow, settled, is_taken_over, charged
):
    stopped, done = threading.Event(), threading.Event()

    @app.step(max_attempts=1)
    def ask(ctx):
        with ctx.spend(up_to=30) as hold:
            stopped.wait(PATIENCE)
            hold.settle(settled)
        done.set()

    def take_over():
        eventually(lambda: work_on(app, run_id).status == "failed", PATIENCE)

    run_id = flow.then(ask).dispatch()
    with Worker(app, grace_seconds=0):
        eventually(lambda: balance(app) == (0, 31), PATIENCE)
    if is_taken_over:
        take_over()
    stopped.set()
    assert done.wait(PATIENCE)
    take_over()
    assert balance(app) == (charged, 0)
    assert app.replay(run_id) == app.workflow_status(run_id)


def test_a_handler_that_is_cancelled_by_a_shutdown_settles_before_the_worker_ends(app, flow):
    @app.step
    async def ask(ctx):
        async with ctx.spend(up_to=30) as hold:
            try:
                entered.set()
                await asyncio.Future()
            finally:
                hold.settle(7)

    entered = threading.Event()
    flow.then(ask).dispatch()
    with Worker(app, grace_seconds=0):
        assert entered.wait(PATIENCE)
    assert balance(app) == (7, 1)
