"""A run that uses `asyncio.wait_for` goes on under any Python.

The exports in `begun_by_0_1` are of `flow`, as release 0.1.0 left it at its wait for a signal under
each Python. They are never made again.
"""

import asyncio
import inspect
import json
from asyncio import wait_for as imported_by_name
from pathlib import Path

import pytest

from reins.workers.code import wait_for

VERSIONS = ["3.11", "3.12"]


def define(app):
    @app.step
    def echo(value):
        return value

    @app.workflow("flow").version("v1").as_code
    async def flow(run, state):
        async def both():
            timed = [imported_by_name(run.step(echo, name), 3600) for name in "ab"]
            return await asyncio.gather(*timed, run.step(echo, "c"))

        before = await both()
        await run.wait_for_signal("go")
        return {"echoed": "".join(before + await both())}

    return flow


@pytest.mark.parametrize("then", VERSIONS)
@pytest.mark.parametrize("first", VERSIONS)
def test_a_run_of_the_first_release_goes_on(app, sandbox, monkeypatch, first, then):
    monkeypatch.setattr(wait_for, "NATIVE", then)
    define(app)
    saved = Path(__file__).with_name("begun_by_0_1") / f"python_{first}.json"
    app.resume(run_id := app.import_run(json.loads(saved.read_text())))
    app.signal(run_id, "go")

    assert sandbox.result(run_id) == {"echoed": "abcabc"}


@pytest.mark.parametrize(("first", "then"), [VERSIONS, VERSIONS[::-1]])
def test_steps_whose_history_fits_either_python_keep_their_own_results(
    app, sandbox, monkeypatch, first, then
):
    echo = app.step(name="echo")(lambda value: value)

    @app.workflow("flow").as_code
    async def flow(run, state):
        timed = asyncio.wait_for(asyncio.sleep(5, "slept"), 60)
        both = await asyncio.gather(asyncio.wait_for(run.step(echo, "a"), 60), run.step(echo, "b"))
        both.append(await timed)
        await run.wait_for_signal("go")
        return {"got": both}

    monkeypatch.setattr(wait_for, "NATIVE", first)
    run_id = flow.dispatch()
    sandbox.advance(10)
    monkeypatch.setattr(wait_for, "NATIVE", then)
    app.signal(run_id, "go")

    assert sandbox.result(run_id) == {"got": ["a", "b", "slept"]}


@pytest.mark.parametrize("version", VERSIONS)
def test_either_form_times_out_and_cancels_what_it_waits_for(app, sandbox, monkeypatch, version):
    @app.workflow("flow").as_code
    async def flow(run, state):
        listening = asyncio.create_task(run.wait_for_signal("never"))
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(listening, timeout=60)
        return {"is_cancelled": listening.cancelled()}

    monkeypatch.setattr(wait_for, "NATIVE", version)
    assert sandbox.result(flow.dispatch()) == {"is_cancelled": True}


def test_outside_a_workflow_it_works_as_before():
    wait_for.install()

    assert asyncio.run(asyncio.wait_for(asyncio.sleep(0, "done"), timeout=60)) == "done"
    with pytest.raises(TimeoutError):
        asyncio.run(asyncio.wait_for(asyncio.sleep(60), 0.001))
    assert list(inspect.signature(asyncio.wait_for).parameters) == ["fut", "timeout"]
