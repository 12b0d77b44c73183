"""A handler that a workflow's function calls itself still runs, with a warning."""

import asyncio
import sys

import pytest


@pytest.fixture
def warnings(caplog):
    return lambda: [r.getMessage() for r in caplog.records if "run.step" in r.getMessage()]


@pytest.mark.parametrize("way", ["awaited", "in a task", "sync, from a table"])
def test_a_direct_call_runs_and_is_reported_once(app, settle, warnings, way):
    @app.step
    async def fetch():
        return 1

    def look_up():
        return 1

    app.step(look_up)
    tools = {"look_up": look_up}

    async def helper():
        if way == "sync, from a table":
            return tools["look_up"]()
        return await (fetch() if way == "awaited" else asyncio.create_task(fetch()))

    @app.workflow("careless").as_code
    async def careless(run, state):
        total = 0
        for _ in range(2):
            total += await helper()
            await run.wait_for_signal("go")
        return {"total": total}

    run_id = settle(careless.dispatch()).id
    for _ in range(2):
        app.signal(run_id, "go")
        status = settle(run_id)  # Each new worker replays the function.

    assert status.state == {"total": 2}
    (warning,) = warnings()
    handler = "look_up" if way.startswith("sync") else "fetch"
    assert f"Run {run_id} of 'careless' called the handler '{handler}' directly" in warning


def test_handlers_that_are_steps_or_call_each_other_are_not_reported(app, run, warnings):
    @app.step
    async def inner(item=None):
        return 1

    @app.step
    async def outer():
        return await inner()

    @app.workflow("careful").as_code
    async def careful(run, state):
        return {"got": [await run.step(outer), *await run.for_each([0], inner)]}

    assert (run(careful).state, warnings()) == ({"got": [1, 1]}, [])


def test_watching_stops_in_a_long_computation(app, run):
    @app.workflow("busy").as_code
    async def busy(run, state):
        before = sys.getprofile()
        for number in range(50_000):
            abs(number)
        return {"is_watched": [before is not None, sys.getprofile() is not None]}

    assert run(busy).state == {"is_watched": [True, False]}
