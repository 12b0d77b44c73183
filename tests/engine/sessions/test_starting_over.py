"""A run that starts over keeps its identity and its limits, and forgets its past."""

import asyncio

import pytest

from reins import Reins, RunFailedError, Worker
from reins.application.reins import runtime_of
from reins.infrastructure.event_log import mapper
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


def test_a_cancelled_run_cannot_start_over(app, sandbox):
    @app.workflow("flow").as_code
    async def flow(run, state):
        try:
            await run.sleep(60)
        finally:
            await run.start_over({})

    run_id = flow.dispatch()
    sandbox.run_until_idle()
    app.cancel(run_id)
    with pytest.raises(RunFailedError, match="was cancelled"):
        sandbox.result(run_id)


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
