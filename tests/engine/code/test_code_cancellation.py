"""`finally` runs steps when a run is cancelled, and none when a worker only lets go of it."""

import asyncio
import contextlib
import gc
import threading

import pytest

from reins import Worker
from support.waiting import eventually


def test_finally_runs_its_steps_on_cancellation_and_survives_restarts(app, sandbox, echo, calls):
    @app.workflow("flow").as_code
    async def flow(run, state):
        try:
            await run.step(echo, "book")
            await run.wait_for_signal("never")
        finally:
            await run.step(echo, "release")
            await run.sleep(60)
            run.set_state(receipt=await run.step(echo, "refund"))

    run_id = flow.dispatch()
    sandbox.run_until_idle()
    app.cancel(run_id)
    sandbox.run_until_idle()
    assert app.workflow_status(run_id).status == "compensating"
    sandbox.advance(60)

    status = app.workflow_status(run_id)
    assert (status.status, status.state) == ("cancelled", {"receipt": "refund"})
    assert calls == ["book", "release", "refund"]


def test_cancelling_stops_the_running_step_of_a_cached_run(app, echo, calls):
    began, stopped = threading.Event(), threading.Event()

    @app.step
    async def endless():
        began.set()
        try:
            await asyncio.Event().wait()
        finally:
            stopped.set()

    @app.workflow("flow").as_code
    async def flow(run, state):
        try:
            await asyncio.wait_for(run.step(endless), 3600)
        except asyncio.CancelledError:
            await run.step(echo, "cleanup")
            return {"swallowed": True}

    with Worker(app):
        run_id = flow.dispatch()
        assert began.wait(30)
        app.cancel(run_id)
        eventually(lambda: app.workflow_status(run_id).status == "cancelled")
        assert stopped.wait(30)
    assert calls == ["cleanup"]


def test_every_task_finishes_its_cleanup_before_the_run_ends(app, sandbox, echo, calls):
    @app.workflow("flow").as_code
    async def flow(run, state):
        async def branch(name, seconds):
            try:
                await run.wait_for_signal(name)
            finally:
                await run.sleep(seconds)
                await asyncio.gather(run.step(echo, f"{name}1"), run.step(echo, f"{name}2"))

        async def napper():
            try:
                await asyncio.sleep(3600)
            finally:
                await run.step(echo, "woken")

        background = asyncio.create_task(napper())
        await asyncio.gather(branch("a", 10), branch("b", 20))
        await background

    run_id = flow.dispatch()
    sandbox.run_until_idle()
    app.cancel(run_id)
    sandbox.advance(30)
    assert app.workflow_status(run_id).status == "cancelled"
    assert sorted(calls) == ["a1", "a2", "b1", "b2", "woken"]


def test_a_step_that_is_asked_for_as_the_cancel_arrives_never_starts(app, sandbox, echo, calls):
    @app.workflow("flow").as_code
    async def flow(run, state):
        await run.wait_for_signal("go")
        try:
            await run.step(echo, "work")
        finally:
            await run.step(echo, "cleanup")
            await run.sleep(60)

    run_id = flow.dispatch()
    sandbox.run_until_idle()
    app.signal(run_id, "go")
    app.cancel(run_id)
    sandbox.advance(61)
    assert (app.workflow_status(run_id).status, calls) == ("cancelled", ["cleanup"])


def test_a_later_cancel_ends_a_cleanup_but_a_repeat_or_a_parents_does_not(app, sandbox):
    @app.workflow("stubborn").as_code
    async def stubborn(run, state):
        while True:
            with contextlib.suppress(asyncio.CancelledError):
                await run.wait_for_signal("never")

    parent_id = app.workflow("parent").run_workflow(stubborn, "result").dispatch()
    sandbox.run_until_idle()
    [child] = app.list_workflows(parent_id=parent_id)
    app.cancel(parent_id)
    app.cancel(child.id)
    sandbox.advance(60)
    assert app.workflow_status(child.id).status == "compensating"

    app.cancel(child.id, "Enough.")
    assert app.workflow_status(child.id).status == "cancelled"
    assert app.history(child.id)[-1].reason == "Enough."
    sandbox.run_until_idle()
    assert app.history(child.id)[-1].type == "Cancelled"


def test_a_cleanup_that_fails_says_so(app, sandbox, broken):
    @app.workflow("flow").as_code
    async def flow(run, state):
        try:
            await run.sleep(60)
        finally:
            await run.step(broken)

    run_id = flow.dispatch()
    sandbox.run_until_idle()
    app.cancel(run_id)
    sandbox.run_until_idle()
    failure = app.workflow_status(run_id).failure
    assert (failure.kind, failure.step) == ("compensation_failed", "broken")


def test_a_run_that_has_not_begun_is_cancelled_without_a_worker(app):
    @app.workflow("flow").as_code
    async def flow(run, state): ...

    app.cancel(run_id := flow.dispatch())
    assert app.workflow_status(run_id).status == "cancelled"


@pytest.mark.filterwarnings("error")
def test_a_worker_that_lets_go_of_a_run_runs_no_step_and_says_nothing(
    app, sandbox, echo, calls, capfd, caplog
):
    @app.workflow("flow").as_code
    async def flow(run, state):
        async def branch(name):
            try:
                await asyncio.wait_for(run.wait_for_signal(name), 3600)
            finally:
                run.set_state(left=name)
                await run.step(echo, name)

        async with contextlib.AsyncExitStack() as undo, asyncio.TaskGroup() as group:
            for number in range(20):
                undo.push_async_callback(run.step, echo, number)
            group.create_task(branch("a"))
            await asyncio.gather(branch("b"), branch("c"))

    run_id = flow.dispatch()
    sandbox.run_until_idle()
    gc.collect()

    status = app.workflow_status(run_id)
    assert (status.status, status.state, calls) == ("waiting_for_signal", {}, [])
    assert capfd.readouterr().err == caplog.text == ""
    for name in "abc":
        app.signal(run_id, name)
    sandbox.result(run_id)
    assert calls[3:] == list(reversed(range(20)))
