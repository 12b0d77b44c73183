"""Budgets bind a function as they bind a list of steps, and a stopped run can go on."""

import asyncio
import contextlib

import pytest

from reins import NonRetryableError, StepFailedError


def figures(app, run_id):
    failure = app.workflow_status(run_id).failure
    return failure.limit, failure.allowed, failure.needed


def test_a_broken_budget_cannot_be_caught_and_a_raised_one_repeats_no_step(
    app, sandbox, echo, calls
):
    @app.workflow("flow").max_cost_units(3).as_code
    async def flow(run, state):
        for number in range(5):
            try:
                await run.step(echo, number)
            except BaseException:  # noqa: BLE001 (not even this catches it)
                run.set_state(caught=True)
                await run.step(echo, "caught")

    run_id = flow.dispatch()
    sandbox.run_until_idle()
    assert figures(app, run_id) == ("max_cost_units", 3, 4)
    assert (calls, app.history(run_id)[-1].type) == ([0, 1, 2], "BudgetExceeded")

    app.raise_budget(run_id, max_cost_units=5)
    assert sandbox.result(run_id) == {}
    assert calls == [0, 1, 2, 3, 4]


@pytest.mark.parametrize(("limit", "needed"), [("max_transitions", 7), ("max_cost_units", 8)])
def test_a_loop_that_catches_failures_still_ends(app, sandbox, broken, calls, limit, needed):
    @getattr(app.workflow("flow"), limit)(6).as_code
    async def flow(run, state):
        while True:
            with contextlib.suppress(StepFailedError):
                await run.step(broken)

    run_id = flow.dispatch()
    sandbox.run_until_idle()
    assert figures(app, run_id) == (limit, 6, needed)
    budget = app.workflow_status(run_id).budget
    assert (budget["transitions"], budget["cost_units"]) == (len(calls), 2 * len(calls))


def test_a_step_is_charged_once_however_many_attempts_it_used_up(app, sandbox):
    @app.step(cost_units=4, max_attempts=3)
    def flaky(ctx):
        raise ConnectionError(f"attempt {ctx.attempt}")

    @app.workflow("flow").as_code
    async def flow(run, state):
        await run.step(flaky)

    run_id = flow.dispatch()
    sandbox.advance(3600)
    status = app.workflow_status(run_id)
    assert (status.failure.kind, status.failure.message) == ("step_failed", "attempt 3")
    assert (status.budget["transitions"], status.budget["cost_units"]) == (1, 4)


@pytest.mark.parametrize("limit", ["max_transitions", "max_cost_units"])
def test_gathered_steps_never_overshoot(app, sandbox, echo, calls, limit):
    @getattr(app.workflow("flow"), limit)(4).as_code
    async def flow(run, state):
        return {"all": await asyncio.gather(*(run.step(echo, number) for number in range(10)))}

    run_id = flow.dispatch()
    sandbox.run_until_idle()
    assert (figures(app, run_id), len(calls)) == ((limit, 4, 5), 4)

    app.raise_budget(run_id, **{limit: 10})
    assert sandbox.result(run_id)["all"] == sorted(calls) == list(range(10))


def test_each_limit_refuses_before_the_work_and_gives_way_when_raised(app, sandbox, echo, calls):
    child = app.workflow("child").delay(0)
    limits = app.workflow("flow").max_for_each_items(2).max_started_workflows(1)

    @limits.max_state_bytes(50).as_code
    async def flow(run, state):
        await run.for_each([1, 2, 3], echo)
        await run.start_workflows([1, 2], child)
        run.set_state(published="x" * 100)
        await run.step(echo, "after")
        return {"returned": "y" * 100}

    run_id = flow.dispatch()
    for limit, needed, called, keys in [
        ("max_for_each_items", 3, 0, []),
        ("max_started_workflows", 2, 3, []),
        ("max_state_bytes", 113, 3, []),
        ("max_state_bytes", 224, 4, ["published"]),
    ]:
        sandbox.run_until_idle()
        assert figures(app, run_id)[::2] == (limit, needed)
        assert (len(calls), list(app.workflow_status(run_id).state)) == (called, keys)
        app.raise_budget(run_id, **{limit: needed})
    assert list(sandbox.result(run_id)) == ["published", "returned"]
    assert (len(calls), len(list(app.list_workflows(name="child")))) == (4, 2)


def test_a_hold_that_escapes_its_handler_cannot_be_caught_either(app, sandbox):
    @app.step
    def lavish(ctx):
        with ctx.spend(up_to=100):
            pass

    @app.workflow("flow").max_cost_units(10).as_code
    async def flow(run, state):
        with contextlib.suppress(Exception):
            await run.step(lavish)

    run_id = flow.dispatch()
    sandbox.run_until_idle()
    assert figures(app, run_id) == ("max_cost_units", 10, 101)


async def alone(run, fetch):
    return [await run.step(fetch, 1)]


async def reported(run, fetch):
    try:
        return [await run.step(fetch, 1)]
    finally:
        run.set_state(tried=run.patched("report"))


async def wrapped(run, fetch):
    try:
        return [await run.step(fetch, 1)]
    except StepFailedError as error:
        raise LookupError from error


async def together(run, fetch):
    steps = [asyncio.create_task(run.step(fetch, 1)) for _ in range(4)]
    return list(set(await asyncio.gather(*steps)))


async def itemised(run, fetch):
    return await run.for_each([1], fetch)


async def awaited_late(run, fetch):
    fetching = asyncio.create_task(run.step(fetch, 1))
    await run.sleep(60)
    return [await fetching]


@pytest.mark.parametrize("way", [alone, reported, wrapped, together, itemised, awaited_late])
def test_retry_takes_back_the_failures_that_ended_the_function(app, sandbox, echo, calls, way):
    outage = [True]

    @app.step
    async def fetch(item):
        if outage:
            raise NonRetryableError("down")
        return item

    @app.workflow("flow").as_code
    async def flow(run, state):
        await run.step(echo, "before")
        fetched = await way(run, fetch)
        await run.sleep(1)
        return {"fetched": fetched}

    run_id = flow.dispatch()
    for _ in range(2):
        sandbox.advance(61)
        assert app.workflow_status(run_id).status == "failed"
        app.retry(run_id)
    outage.clear()
    assert sandbox.result(run_id)["fetched"] == [1]
    assert calls == ["before"]


def test_steps_that_a_retry_takes_back_need_transitions_of_their_own(app, sandbox, calls):
    @app.step(max_attempts=1)
    async def fetch():
        calls.append("fetch")
        assert len(calls) > 3

    @app.workflow("flow").max_transitions(4).as_code
    async def flow(run, state):
        fetching = [asyncio.create_task(run.step(fetch)) for _ in range(3)]
        await asyncio.wait(fetching)
        await asyncio.gather(*fetching)

    run_id = flow.dispatch()
    sandbox.run_until_idle()
    app.retry(run_id)
    sandbox.run_until_idle()
    assert (figures(app, run_id), len(calls)) == (("max_transitions", 4, 5), 4)
    app.raise_budget(run_id, max_transitions=6)
    assert (sandbox.result(run_id), len(calls)) == ({}, 6)


def test_retry_does_not_skip_a_publication_that_failed(app, sandbox):
    values = [object()]

    @app.workflow("flow").as_code
    async def flow(run, state):
        run.set_state(good=1)
        run.set_state(mended=values[-1])
        await run.sleep(1)

    run_id = flow.dispatch()
    sandbox.run_until_idle()
    assert "mended is of the type object" in app.workflow_status(run_id).failure.message
    values.append(2)
    app.retry(run_id)
    assert sandbox.result(run_id) == {"good": 1, "mended": 2}
