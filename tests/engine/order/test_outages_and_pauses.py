"""After an outage or a pause, a run sees what happened in the order in which it happened."""

import asyncio
import sqlite3
import threading
from contextlib import closing, suppress

import psycopg
import pytest

from reins import NonRetryableError, RunStateError, SignalTimeoutError, Worker
from reins.application.reins import runtime_of
from reins.workers.engine import outside_news
from support.waiting import eventually

BACK_AT = 600


@pytest.fixture(params=["prompt", "outage", "pause"])
def absence(request):
    return request.param


@pytest.fixture
def play(app, sandbox, absence):
    """Sends each signal at its time while workers are absent, and gives the state or the error."""

    def play(workflow, *signals, state=None):
        run_id, now = workflow.dispatch(state), 0
        sandbox.run_until_idle()
        if absence == "pause":
            app.pause(run_id)
        wait = sandbox.jump if absence == "outage" else sandbox.advance
        for at, name in signals:
            wait(at - now)
            now = at
            with suppress(RunStateError):
                app.signal(run_id, name, at)
        wait(BACK_AT - now)
        if absence == "pause":
            with suppress(RunStateError):
                app.resume(run_id)
        sandbox.run_until_idle()
        status = app.workflow_status(run_id)
        assert app.replay(run_id) == status
        return status.state if status.status == "completed" else status.failure.kind

    return play


@pytest.mark.parametrize(("second", "got"), [(10, [10, 10]), (70, [10, "timeout"])])
def test_signals_that_came_in_time_beat_a_timeout(app, play, second, got):
    @app.workflow("flow").as_code
    async def flow(run, state):
        got = []
        try:
            async with asyncio.timeout(60):
                got += [await run.wait_for_signal("a")]
                got += [await run.wait_for_signal("b")]
        except TimeoutError:
            got += ["timeout"]
        return {"got": got}

    assert play(flow, (10, "a"), (second, "b")) == {"got": got}


def test_signals_in_the_inbox_come_before_a_later_timeout(app, url, sandbox, monkeypatch):
    @app.workflow("flow").as_code
    async def flow(run, state):
        async with asyncio.timeout(60):
            return {"got": [await run.wait_for_signal("x") for _ in range(2)]}

    run_id = flow.dispatch()
    sandbox.run_until_idle()
    sandbox.jump(10)
    path = url.removeprefix("sqlite:///")
    with closing(psycopg.connect(url) if path == url else sqlite3.connect(path)) as connection:
        for payload in "ab":
            app.signal(run_id, "x", payload, connection=connection)
        connection.commit()
    sandbox.jump(BACK_AT)
    # As if another worker had claimed the commands, and were slow.
    monkeypatch.setattr(runtime_of(app).inbox, "process_readable", lambda run_ids: None)
    sandbox.run_until_idle()

    assert app.result(run_id, timeout=0) == {"got": ["a", "b"]}


def test_timers_and_signals_of_several_tasks_interleave(app, play):
    @app.workflow("flow").as_code
    async def flow(run, state):
        seen, began = [], run.now()

        def note(what):
            seen.append([what, int((run.now() - began).total_seconds() // 10) * 10])

        async def tick(seconds, times):
            for _ in range(times):
                await asyncio.sleep(seconds)
                note("tick")

        async def listen():
            with suppress(SignalTimeoutError):
                while True:
                    note(await run.wait_for_signal("x", timeout=50))
            note("silence")

        await asyncio.gather(tick(200, 1), tick(30, 3), listen())
        return {"seen": seen}

    assert play(flow, (20, "x"), (50, "x"), (150, "x"))["seen"] == [
        *([20, 20], ["tick", 30], [50, 50], ["tick", 60], ["tick", 90]),
        *(["silence", 100], ["tick", 200]),
    ]


@pytest.mark.parametrize(("at", "state"), [(50, {"x": 50}), (100, "signal_timeout")])
def test_a_builders_timers_run_from_the_end_of_the_step_before(app, play, at, state):
    flow = app.workflow("flow").delay(20).delay(20).wait_for_signal("x", "x", timeout=30)
    assert play(flow, (at, "x")) == state


def test_a_builder_catches_up_on_many_turns_of_a_loop(app, sandbox):
    flow = app.workflow("flow").wait_for_signal("x", "x", timeout=2, on_timeout="ask", name="ask")
    run_id = flow.dispatch()
    sandbox.jump(401)
    app.signal(run_id, "x", "late")
    sandbox.jump(BACK_AT)

    assert sandbox.result(run_id) == {"x": "late"}
    assert app.workflow_status(run_id).budget["transitions"] > 150


def test_a_loop_of_timers_of_no_length_catches_up(app, sandbox):
    @app.workflow("flow").as_code
    async def flow(run, state):
        listening = asyncio.create_task(run.wait_for_signal("stop"))
        while not listening.done():
            await run.sleep(0)

    app.pause(run_id := flow.dispatch())
    sandbox.jump(0.5)
    app.signal(run_id, "stop")
    sandbox.jump(BACK_AT)
    app.resume(run_id)
    assert sandbox.result(run_id) == {}


@pytest.mark.parametrize(("seconds", "ends"), [(20, {"x": 10}), (80, "deadline_exceeded")])
@pytest.mark.parametrize("as_code", [False, True])
def test_the_deadline_has_its_place_in_the_order(app, play, absence, as_code, seconds, ends):
    async def function(run, state):
        run.set_state(x=await run.wait_for_signal("x"))
        await run.sleep(seconds)

    flow = app.workflow("flow").must_complete_within(60)
    flow = flow.as_code(function) if as_code else flow.wait_for_signal("x", "x").delay(seconds)
    assert play(flow, (10, "x")) == ("deadline_exceeded" if absence == "pause" else ends)


@pytest.mark.parametrize(("quorum", "winners"), [(None, [1]), (2, [2, 1])])
def test_the_children_that_ended_first_win(app, play, quorum, winners):
    @app.workflow("child").as_code
    async def child(run, state):
        for _ in range(state["item"]):
            await run.sleep(10)

    flow = app.workflow("flow").start_workflows("items", child)
    flow = flow.wait_for_workflows(mode="quorum" if quorum else "first_success", quorum=quorum)
    results = play(flow, state={"items": [4, 2, 3, 1]})["workflow_results"]
    assert [result["item"] for result in results] == winners


@pytest.mark.parametrize(("seconds", "first"), [(20, "child"), (45, "signal"), (90, "signal")])
def test_a_grandchild_races_a_signal_and_a_timeout(app, play, seconds, first):
    child = app.workflow("child").run_workflow(app.workflow("leaf").delay(seconds), "leaf")

    @app.workflow("flow").as_code
    async def flow(run, state):
        run_ids = await run.start_workflows([1], child)
        ending = asyncio.create_task(run.wait_for_workflows(run_ids))
        signal = asyncio.create_task(run.wait_for_signal("x"))
        await asyncio.wait([ending, signal], return_when=asyncio.FIRST_COMPLETED)
        first = "child" if ending.done() else "signal"
        await asyncio.wait([ending], timeout=30)
        return {"first": first, "in_time": ending.done()}

    assert play(flow, (30, "x")) == {"first": first, "in_time": seconds < 60}


def test_a_child_that_ended_in_time_beats_its_parents_deadline(app, sandbox):
    child = app.workflow("child").delay(10).delay(10)
    run_id = app.workflow("flow").must_complete_within(60).run_workflow(child, "out").dispatch()
    sandbox.run_until_idle()
    sandbox.jump(BACK_AT)
    assert sandbox.result(run_id) == {"out": {}}


def test_a_child_that_no_worker_takes_does_not_put_off_a_timeout(app, sandbox, monkeypatch):
    monkeypatch.setattr(outside_news, "_PATIENCE_SECONDS", 0.1)

    @app.workflow("child").on_queue("unserved").as_code
    async def child(run, state):
        pass

    run_id = app.workflow("flow").must_complete_within(60).run_workflow(child, "out").dispatch()
    Worker(app, queues=["default"]).run_until_idle()
    sandbox.jump(BACK_AT)
    Worker(app, queues=["default"]).run_until_idle()
    assert app.workflow_status(run_id).failure.kind == "deadline_exceeded"


def test_a_worker_without_the_code_leaves_a_late_deadline_to_one_that_has_it(app, sandbox):
    @app.workflow("flow").on_queue("own").must_complete_within(60).as_code
    async def flow(run, state):
        await run.sleep(10)

    run_id = flow.dispatch()
    sandbox.run_until_idle()
    sandbox.jump(BACK_AT)
    with Worker(app, queues=["default"]):
        eventually(lambda: app.workflow_status(run_id).event_version > 2)
        with Worker(app, queues=["own"]):
            assert app.result(run_id, timeout=60) == {}


@pytest.mark.parametrize("fails", [False, True])
def test_a_result_that_came_during_a_pause_waits_for_its_turn(app, sandbox, fails):
    began, may_return = threading.Event(), threading.Event()

    @app.step
    def slow():
        began.set()
        may_return.wait(60)
        if fails:
            raise NonRetryableError("out of order")

    @app.workflow("flow").as_code
    async def flow(run, state):
        seen = []

        async def work():
            await asyncio.gather(run.step(slow), return_exceptions=True)
            seen.append("result")

        async def tick():
            for _ in range(3):
                await run.sleep(40)
                seen.append("tick")

        await asyncio.gather(work(), tick())
        return {"seen": seen}

    run_id = flow.dispatch()
    with Worker(app, lease_seconds=3600):
        assert began.wait(60)
        app.pause(run_id)
        sandbox.jump(100)
        may_return.set()
        eventually(lambda: app.history(run_id)[-1].type != "Paused")
    sandbox.jump(BACK_AT)
    app.resume(run_id)

    assert sandbox.result(run_id) == {"seen": ["tick", "tick", "result", "tick"]}
    document, status = app.export(run_id), app.workflow_status(run_id)
    assert status.budget["cost_units"] == 1
    app.purge(run_id)
    assert app.workflow_status(app.import_run(document)) == status


def test_only_the_first_success_counts_though_a_pause_let_more_come_in(app, sandbox):
    both_began, may_return = threading.Barrier(3), [threading.Event(), threading.Event()]

    @app.step
    def slow(item):
        both_began.wait(60)
        may_return[item].wait(60)
        return item

    flow = app.workflow("flow").for_each("items", slow, "out", mode="first_success")
    run_id = flow.dispatch({"items": [0, 1]})
    with Worker(app):
        both_began.wait(60)
        app.pause(run_id)
        for item in (1, 0):
            version = app.workflow_status(run_id).event_version
            may_return[item].set()
            eventually(lambda seen=version: app.workflow_status(run_id).event_version > seen)
    app.resume(run_id)

    assert sandbox.result(run_id)["out"] == [1]


@pytest.mark.parametrize("revival", ["retry", "raise_budget", "fork"])
def test_timers_do_not_run_while_a_run_is_stopped(app, sandbox, revival):
    is_mended = revival != "retry"

    @app.workflow("flow").max_transitions(1 if revival == "raise_budget" else 9).as_code
    async def flow(run, state):
        await run.sleep(1)
        await run.sleep(1)
        assert is_mended
        await run.sleep(60)

    run_id = flow.dispatch()
    sandbox.advance(BACK_AT)
    is_mended = True
    if revival == "fork":
        run_id = app.fork(run_id, at=5)
    elif revival == "retry":
        app.retry(run_id)
    else:
        app.raise_budget(run_id, max_transitions=9)
    sandbox.advance(30)

    assert app.workflow_status(run_id).pending.kind == "timer"


async def at_once(run, work):
    return await asyncio.wait_for(run.step(work), 30)


async def after_a_timer(run, work):
    await run.sleep(10)
    async with asyncio.timeout(30):
        await run.sleep(5)
        return await run.step(work)


async def beside_a_timer(run, work):
    tasks = [asyncio.create_task(run.step(work)), asyncio.create_task(run.sleep(30))]
    await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    return tasks[0].result()


@pytest.mark.parametrize("function", [at_once, after_a_timer, beside_a_timer])
def test_a_timeout_that_a_late_worker_starts_leaves_its_step_time_to_run(app, sandbox, function):
    work = app.step(name="work")(lambda: "done")

    @app.workflow("flow").as_code
    async def flow(run, state):
        return {"got": await function(run, work)}

    run_id = flow.dispatch()
    sandbox.jump(BACK_AT)
    assert sandbox.result(run_id) == {"got": "done"}


def test_a_gate_that_opens_late_has_the_time_that_was_left_for_it(app, sandbox):
    @app.workflow("flow").as_code
    async def flow(run, state):
        async with asyncio.timeout(60):
            await run.sleep(20)
            await run.wait_for_decision(timeout=50)

    run_id = flow.dispatch()
    sandbox.jump(BACK_AT)
    sandbox.advance(30)
    assert app.workflow_status(run_id).pending.kind == "decision"
    sandbox.advance(15)
    assert app.workflow_status(run_id).failure.error_type == "TimeoutError"
