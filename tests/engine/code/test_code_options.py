"""`run.options` gives one call another name, cost, or way of retrying."""

import asyncio

import pytest

from reins import StepFailedError


def test_options_hold_for_that_call_alone_and_the_cost_may_be_nothing(app, sandbox, noop, calls):
    @app.step(cost_units=5)
    def double(item, ctx):
        calls.append(ctx.step)
        return 2 * item

    @app.workflow("flow").max_cost_units(7).as_code
    async def flow(run, state):
        await run.options(name="agent.model", cost_units=0).step(noop)
        await run.sleep(1)  # What follows is reached by a replay.
        cheap = run.options(name="agent.tool", cost_units=1)
        return {"out": [*await cheap.for_each([1, 2], double), await run.step(double, 3)]}

    run_id = flow.dispatch()
    assert sandbox.result(run_id) == {"out": [2, 4, 6]}
    assert calls == ["agent.model", "agent.tool", "agent.tool", "double"]
    assert app.workflow_status(run_id).budget["cost_units"] == 7
    document = app.export(run_id)
    app.purge(run_id)
    assert app.import_run(document) == run_id


def test_attempts_backoff_and_timeout_are_the_calls_own(app, sandbox, calls):
    @app.step(max_attempts=1)
    async def stuck():
        calls.append(sandbox.now())
        await asyncio.Event().wait()

    @app.workflow("flow").as_code
    async def flow(run, state):
        try:
            await run.options(name="ask", max_attempts=2, backoff=[3600], timeout=0.05).step(stuck)
        except StepFailedError as error:
            return {"step": error.failure.step}

    assert sandbox.result(flow.dispatch()) == {"step": "ask"}
    first, second = calls
    assert (second - first).total_seconds() >= 3600


def test_another_handler_under_a_recorded_name_blocks_the_run(app, sandbox, noop):
    handlers = [noop, app.step(name="other")(lambda: None)]

    @app.workflow("flow").as_code
    async def flow(run, state):
        await run.options(name="ask").step(handlers[0])
        await run.sleep(1)

    run_id = flow.dispatch()
    sandbox.run_until_idle()
    handlers.reverse()
    sandbox.advance(2)
    assert "step('other' as 'ask')" in app.workflow_status(run_id).pending.message


@pytest.mark.parametrize(
    ("given", "cause"),
    [({"cost_units": -1}, "cost_units must"), ({"name": ""}, "name must"), ({"cost": 1}, "'cost'")],
)
def test_a_bad_option_fails_the_run_and_calls_nothing(app, run, noop, calls, given, cause):
    @app.workflow("flow").as_code
    async def flow(run, state):
        await run.options(**given).step(noop)

    assert cause in run(flow).failure.message
    assert calls == []
