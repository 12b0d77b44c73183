"""Decisions that are open together can be answered in any order, with or without a worker."""

import asyncio

import pytest

from reins import RunStateError


@pytest.fixture
def run_id(app, sandbox):
    @app.workflow("flow").as_code
    async def flow(run, state):
        seen = []

        async def ask(name):
            seen.append([name, (await run.wait_for_decision(name, timeout=100))["data"]])

        await asyncio.gather(ask("legal"), ask("finance"), ask("sales"), run.sleep(5))
        return {"seen": seen}

    run_id = flow.dispatch()
    sandbox.run_until_idle()
    return run_id


@pytest.mark.parametrize("wait", ["advance", "jump"])
def test_each_gate_gets_its_own_answer_in_the_order_given(app, sandbox, run_id, wait):
    for step, data in [("sales", 1), (None, 2), ("finance", 3)]:
        app.approve(run_id, data, step=step)
        with pytest.raises(RunStateError, match="not waiting for a decision at 'sales'"):
            app.reject(run_id, step="sales")
        if data < 3:
            getattr(sandbox, wait)(10)
    sandbox.jump(600)

    assert sandbox.result(run_id) == {"seen": [["sales", 1], ["legal", 2], ["finance", 3]]}
    document, status = app.export(run_id), app.workflow_status(run_id)
    app.purge(run_id)
    assert app.workflow_status(app.import_run(document)) == status


def test_a_gate_whose_time_is_up_takes_no_answer(app, sandbox, run_id):
    app.approve(run_id, step="finance")
    sandbox.jump(101)
    with pytest.raises(RunStateError):
        app.approve(run_id, step="legal")


def test_an_answer_after_a_timeout_around_its_gate_is_refused(app, sandbox):
    @app.workflow("flow").as_code
    async def flow(run, state):
        await asyncio.wait_for(run.wait_for_decision(), 60)

    run_id = flow.dispatch()
    sandbox.run_until_idle()
    sandbox.jump(61)
    with pytest.raises(RunStateError):
        app.approve(run_id)


def test_an_answer_to_a_gate_that_was_given_up_decides_no_other(app, sandbox):
    @app.workflow("flow").as_code
    async def flow(run, state):
        gate = asyncio.create_task(run.wait_for_decision())
        await run.wait_for_signal("redo")
        gate.cancel()
        await run.wait_for_decision()

    run_id = flow.dispatch()
    sandbox.run_until_idle()
    app.signal(run_id, "redo")
    app.approve(run_id)
    sandbox.run_until_idle()

    assert app.workflow_status(run_id).pending.kind == "decision"
