"""A run that starts over keeps its identity and its limits, and forgets its past."""

import asyncio

import pytest

from reins import Reins, RunFailedError, Worker
from reins.application.reins import runtime_of
from reins.infrastructure.event_log import mapper
from reins.workers.code import driver
from reins.workers.offline import deploy_check


def test_each_round_has_its_own_state_keys_numbers_and_patches(app, sandbox, calls, types):
    @app.step
    def note(drawn, ctx):
        calls.append((ctx.key, *drawn))

    @app.workflow("flow").as_code
    async def flow(run, state):
        run.set_state(old=state["n"] < 2)
        await run.step(note, (run.random(), run.uuid()))
        assert run.patched("new")
        await run.sleep(1)
        if state["n"] < 3:
            await run.start_over({"n": state["n"] + 1})

    run_id = flow.dispatch({"n": 1, "dropped": True})
    assert sandbox.result(run_id) == {"n": 3, "old": False}
    assert [len(set(column)) for column in zip(*calls, strict=True)] == [3, 3, 3]
    assert types(run_id).count("Patched") == 3
    budget = app.workflow_status(run_id).budget
    assert (budget["transitions"], budget["cost_units"]) == (8, 3)
    export = app.export(run_id)
    app.purge(run_id)
    assert app.result(app.import_run(export), 0)["n"] == 3


@pytest.mark.parametrize("is_session", [False, True])
def test_unread_signals_are_kept_and_all_else_is_given_up(
    app, sandbox, shout, calls, reply, no_reply, is_session
):
    @app.workflow("flow").as_code
    async def flow(run, state):
        message = await run.receive("say")
        if state:
            message.reply(message.payload)
            return
        timer = asyncio.create_task(run.sleep(3600))
        await run.step(shout, "before")
        try:
            await run.start_over({"again": True})
        finally:
            message.reply("too late")
            run.set_state(late=True)
            await run.step(shout, "never")
            await timer

    target = app.session(flow, "one") if is_session else flow.dispatch()
    given_up, kept = app.signal(target, "say", "a"), app.signal(target, "say", "b")
    sandbox.run_until_idle()
    no_reply(given_up, "started over")
    assert (reply(kept), calls, app.result(kept.run_id, 0)) == ("b", ["before"], {"again": True})


@pytest.mark.parametrize(("limit", "allowed"), [("max_transitions", 3), ("max_state_bytes", 12)])
def test_a_budget_stops_it_and_a_higher_one_lets_it_go_on(app, sandbox, limit, allowed):
    async def flow(run, state):
        if len(state["x"]) < 120:
            await run.start_over({"x": state["x"] + "x"})

    run_id = getattr(app.workflow("flow"), limit)(allowed).as_code(flow).dispatch({"x": ""})
    with pytest.raises(RunFailedError, match=limit):
        sandbox.result(run_id)
    app.raise_budget(run_id, **{limit: 200})
    assert sandbox.result(run_id) == {"x": "x" * 120}
    assert app.workflow_status(run_id).budget["transitions"] == 120


def test_a_cancelled_run_cleans_up_and_does_not_start_over(app, sandbox, shout):
    @app.workflow("flow").as_code
    async def flow(run, state):
        try:
            await run.wait_for_signal("go")
            await run.start_over({})
        finally:
            run.set_state(tidied=await run.step(shout, "yes"))
            await run.start_over({})

    waiting, about_to = flow.dispatch(), flow.dispatch()
    sandbox.run_until_idle()
    app.signal(about_to, "go")
    app.cancel(waiting)
    app.cancel(about_to)
    sandbox.run_until_idle()
    for status in map(app.workflow_status, (waiting, about_to)):
        assert (status.status, status.state) == ("cancelled", {"tidied": "YES"})


def test_an_answer_has_none_of_the_next_round_s_chunks(app, sandbox):
    @app.step
    def say(ctx):
        ctx.emit("word")

    @app.workflow("flow").as_code
    async def flow(run, state):
        if state:
            await run.step(say)
            return
        message = await run.receive("say")
        dropped = asyncio.create_task(run.step(say))
        await asyncio.sleep(0)
        message.reply(dropped.done())
        await run.start_over({"again": True})

    receipt = app.signal(flow.dispatch(), "say")
    sandbox.run_until_idle()
    assert [len([*app.stream(each)]) for each in (receipt, receipt.run_id)] == [0, 1]


@pytest.mark.parametrize("url", ["sqlite"], indirect=True)
@pytest.mark.parametrize("call", ["start_over", "sleep_until"])
def test_a_loop_that_takes_no_time_is_stopped_by_the_deadline(app, sandbox, call):
    @app.workflow("flow").must_complete_within(60).max_transitions(30).as_code
    async def flow(run, state):
        began = run.now()
        if not state:
            await run.sleep(59.98)
        while True:
            await getattr(run, call)({"again": True} if call == "start_over" else began)

    run_id = flow.dispatch()
    sandbox.jump(3600)
    sandbox.run_until_idle()
    assert app.workflow_status(run_id).failure.kind == "deadline_exceeded"


def test_a_cold_worker_reads_nothing_old_and_needs_no_old_code(app, url, shout, monkeypatch):
    @app.workflow("flow").as_code
    async def flow(run, state):
        if state["n"] < 60:
            await run.step(shout, "a")
            await run.start_over({"n": state["n"] + 1})
        await run.wait_for_signal("go")

    run_id = flow.dispatch({"n": 0})
    Worker(app).run_until_idle()
    read, to_event = [], mapper.to_event
    with Reins(url) as newer:

        @newer.workflow("flow").as_code
        async def newer_flow(run, state):
            return {"got": await run.wait_for_signal("go")}

        assert [each.problem for each in deploy_check.check(runtime_of(newer))] == [None]
        monkeypatch.setattr(mapper, "to_event", lambda *row: read.append(row) or to_event(*row))
        newer.signal(run_id, "go", 1)
        assert len(read) < 20
        monkeypatch.setattr(driver, "_MOST_EVENTS_OF_A_SHORT_REPLAY", 20)
        assert not driver.Driver().is_far_behind(runtime_of(newer).load(run_id))
        Worker(newer).run_until_idle()
        assert newer.result(run_id, 0) == {"n": 60, "got": 1}


def test_a_fork_s_state_goes_to_the_latest_round(app, sandbox):
    @app.workflow("flow").as_code
    async def flow(run, state):
        if not state:
            await run.start_over({"colour": "red"})
        await run.sleep(60)
        return {"seen": state["colour"]}

    run_id = flow.dispatch()
    sandbox.run_until_idle()
    assert sandbox.result(app.fork(run_id, state={"colour": "blue"}))["seen"] == "blue"


@pytest.mark.parametrize("url", ["sqlite"], indirect=True)
def test_a_fork_can_start_over_and_replays_with_the_original_s_times(app, sandbox, types):
    @app.workflow("flow").as_code
    async def flow(run, state):
        if not state:
            await asyncio.wait([asyncio.create_task(run.sleep(9))], timeout=5)
            await run.start_over({"again": True})
        began = run.now()
        await run.sleep(60)
        return {"began": began}

    result = sandbox.result(run_id := flow.dispatch())
    started_over = types(run_id).index("StartedOver") + 1
    assert types(run_id)[started_over - 2] == "StepAbandoned"
    before, after = (app.fork(run_id, started_over + step) for step in (-1, 1))
    assert sandbox.result(after) == result
    assert sandbox.result(before)["began"] > result["began"]
