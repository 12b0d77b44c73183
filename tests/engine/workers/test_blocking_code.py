"""Code that blocks where it should await holds up only its own run, which says why."""

import asyncio
import bdb
import sys
import threading
import time

import pytest

from reins import Reins, Worker
from reins.workers.handlers import stuck_threads
from support.waiting import eventually

PATIENCE = 30


@pytest.fixture
def door():
    door = threading.Event()
    yield door
    door.set()


@pytest.fixture
def short_limit(monkeypatch):
    """Blocked code is given up after half a second, whatever the lease."""
    monkeypatch.setattr(stuck_threads, "most_looks", lambda lease_seconds: 5)


@pytest.fixture
def bystander(app, noop):
    @app.workflow("bystander").as_code
    async def bystander(run, state):
        await run.step(noop)
        await run.step(noop)
        return {"is_done": True}

    return bystander


def failure_of(app, run_id):
    return eventually(lambda: app.workflow_status(run_id).failure, PATIENCE)


def test_other_runs_go_on_while_a_function_blocks_and_so_does_its_own_afterwards(
    app, bystander, door, caplog
):
    entries, double = [], app.step(lambda n: 2 * n, name="double")

    @app.workflow("slow").as_code
    async def slow(run, state):
        first = await run.step(double, 1)
        entries.append(run.now())
        door.wait()
        return {"n": await run.step(double, first)}

    def warnings():
        return [r.message for r in caplog.records if "is blocking" in r.message]

    run_ids = [bystander.dispatch(), run_id := slow.dispatch(), bystander.dispatch()]
    with Worker(app, grace_seconds=0):
        eventually(lambda: entries)
        assert app.result(bystander.dispatch(), PATIENCE)
        (warning,) = eventually(warnings)
        door.set()
        results = [app.result(each, PATIENCE) for each in run_ids]
    assert results == [{"is_done": True}, {"n": 4}, {"is_done": True}]
    assert (len(entries), run_id in warning, "in slow" in warning) == (1, True, True)
    assert app.replay(run_id) == app.workflow_status(run_id)


@pytest.mark.usefixtures("short_limit")
def test_a_function_that_stays_blocked_fails_its_run_and_can_be_retried(app, noop, door, tmp_path):
    @app.workflow("stuck").as_code
    async def stuck(run, state):
        await run.step(noop)
        door.wait()
        return {"is_through": True}

    run_id = stuck.dispatch()
    with Worker(app, lease_seconds=0.3, grace_seconds=0), Worker(app, grace_seconds=0):
        failure = failure_of(app, run_id)
    assert (failure.kind, failure.error_type) == ("workflow_failed", "NotDurableError")
    assert f"blocked for 0.5 s at {__file__}" in failure.message
    assert "door.wait()" in failure.traceback
    with Reins(f"sqlite:///{tmp_path}/other.db") as other:
        assert other.workflow_status(other.import_run(app.export(run_id))).failure == failure

    door.set()
    app.retry(run_id)
    Worker(app).run_until_idle()
    assert app.result(run_id, 0) == {"is_through": True}


@pytest.mark.usefixtures("short_limit")
def test_a_function_that_spins_is_stopped(app, run, door):
    stopped = threading.Event()

    def spin():  # Python 3.13 leaves a loop's jump back out of the `try` around it.
        while not door.is_set():
            pass

    @app.workflow("spinning").as_code
    async def spinning(run, state):
        try:
            spin()
        finally:
            stopped.set()

    assert "in spinning" in run(spinning).failure.traceback
    assert stopped.wait(PATIENCE)


@pytest.mark.usefixtures("short_limit")
def test_a_function_may_stand_at_a_breakpoint_for_longer(app, door):
    class Debugger(bdb.Bdb):
        def user_line(self, frame):
            door.wait()
            self.set_continue()

    @app.workflow("debugged").as_code
    async def debugged(run, state):
        if state["is_debugged"]:
            Debugger().set_trace(sys._getframe())
        door.wait()

    run_id = debugged.dispatch({"is_debugged": True})
    with Worker(app):
        for _ in range(2):
            assert failure_of(app, debugged.dispatch({"is_debugged": False}))
        door.set()
        assert app.result(run_id, PATIENCE)


def test_a_function_that_blocks_while_it_is_unwound_holds_up_nothing(app, noop, bystander, door):
    entered = threading.Event()

    @app.workflow("untidy").max_transitions(1).as_code
    async def untidy(run, state):
        try:
            await run.step(noop)
            await run.step(noop)
        finally:
            entered.set()
            door.wait()

    untidy.dispatch()
    with Worker(app):
        assert entered.wait(PATIENCE)
        assert app.result(bystander.dispatch(), PATIENCE)


def test_a_blocked_event_loop_leaves_async_work_to_other_workers(app, url, noop, door, caplog):
    entered = threading.Event()

    @app.step
    async def blocking():
        entered.set()
        door.wait()

    @app.step(max_attempts=1)
    async def answer():
        return {"by": "blocked"}

    run_id = app.workflow("w").then(blocking).dispatch()
    with Worker(app), Reins(url) as rival:
        assert entered.wait(PATIENCE)
        other = app.workflow("w").then(noop).then(answer).dispatch()
        eventually(lambda: app.workflow_status(other).current_step == "answer")
        rival.step(lambda: {"by": "rival"}, name="answer")
        with Worker(rival):
            assert app.result(other, PATIENCE) == {"by": "rival"}
        door.set()
        assert app.result(run_id, PATIENCE) == {}
    assert [r.run_id for r in caplog.records if "blocking the event loop" in r.message] == [run_id]


@pytest.mark.usefixtures("short_limit")
def test_a_handler_caught_behind_a_blocked_loop_moves_unless_it_may_run_only_once(app, url, door):
    began, entered = [], threading.Event()

    @app.step
    async def patient():
        began.append(True)
        await asyncio.to_thread(door.wait)
        return {"by": "blocked"}

    @app.step
    async def blocking():
        entered.set()
        door.wait()

    movable, once = (app.workflow("w").then(patient, max_attempts=n).dispatch() for n in (2, 1))
    with Worker(app), Reins(url) as rival:
        eventually(lambda: len(began) == 2)
        app.workflow("w").then(blocking).dispatch()
        assert entered.wait(PATIENCE)
        rival.step(lambda ctx: {"by": "rival", "attempt": ctx.attempt}, name="patient")
        with Worker(rival):
            assert app.result(movable, PATIENCE) == {"by": "rival", "attempt": 1}
        door.set()
        assert app.result(once, PATIENCE) == {"by": "blocked"}


@pytest.mark.usefixtures("short_limit")
def test_a_handler_that_times_out_in_a_blocking_loop_is_stopped_and_says_why(app, door):
    @app.step(timeout=1, max_attempts=1)
    async def polling():
        while not door.is_set():
            time.sleep(0.01)  # noqa: ASYNC251

    @app.step
    async def afterwards():
        pass

    with Worker(app):
        failure = failure_of(app, app.workflow("w").then(polling).dispatch())
        assert app.result(app.workflow("w").then(afterwards).dispatch(), PATIENCE) == {}
    assert f"It blocked the event loop at {__file__}" in failure.message


def test_a_worker_whose_loop_is_blocked_can_still_be_stopped(app, door, caplog, monkeypatch):
    monkeypatch.setattr("reins.workers.worker._BLOCKED_LOOP_SECONDS", 0.1)
    entered = threading.Event()

    @app.step
    async def blocking():
        entered.set()
        door.wait()

    app.workflow("w").then(blocking).dispatch()
    with Worker(app, grace_seconds=0):
        assert entered.wait(PATIENCE)
    assert "The worker stops without it" in caplog.text
