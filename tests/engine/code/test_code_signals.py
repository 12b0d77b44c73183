"""No signal is lost, whatever it races with."""

import asyncio
import contextlib

import pytest

from reins import BudgetExceededError, PayloadError, SignalTimeoutError, Worker
from reins.application.reins import runtime_of
from reins.testing import Sandbox
from support.waiting import eventually


def test_signals_sent_before_any_worker_are_each_used_once_in_order(app, sandbox):
    @app.workflow("flow").as_code
    async def flow(run, state):
        first = await run.wait_for_signal("word")
        rest = await asyncio.gather(run.wait_for_signal("word"), run.wait_for_signal("word"))
        with pytest.raises(SignalTimeoutError):
            await run.wait_for_signal("word", timeout=60)
        return {"words": [first, *rest]}

    run_id = flow.dispatch()
    for word in "abc":
        app.signal(run_id, "word", word)
    assert sandbox.result(run_id) == {"words": ["a", "b", "c"]}


def test_either_of_two_signals_ends_the_run_at_once_and_leaves_no_timer(app, sandbox):
    @app.workflow("flow").as_code
    async def flow(run, state):
        waits = [asyncio.create_task(run.wait_for_signal(name)) for name in ("yes", "no")]
        (done,), _ = await asyncio.wait(waits, timeout=3600, return_when=asyncio.FIRST_COMPLETED)
        return {"answer": done.result()}

    run_id = flow.dispatch()
    sandbox.run_until_idle()
    app.signal(run_id, "no", "never")
    sandbox.run_until_idle()
    assert app.result(run_id, timeout=0) == {"answer": "never"}
    assert sandbox._next_timer() is None


@pytest.mark.parametrize("order", ["signal timer", "timer signal", "pause signal timer resume"])
def test_a_signal_and_a_timer_that_both_come_while_no_worker_looks(app, sandbox, order):
    @app.workflow("flow").as_code
    async def flow(run, state):
        while True:
            with contextlib.suppress(TimeoutError):
                return {"got": await asyncio.wait_for(run.wait_for_signal("go"), 60)}

    run_id = flow.dispatch()
    sandbox.run_until_idle()
    happenings = {
        "signal": lambda: app.signal(run_id, "go", "it"),
        "timer": lambda: runtime_of(app).clock.advance(61),
        "pause": lambda: app.pause(run_id),
        "resume": lambda: app.resume(run_id),
    }
    for name in order.split():
        happenings[name]()
    sandbox.run_until_idle()
    assert app.result(run_id, timeout=0) == {"got": "it"}


def test_signals_that_race_live_timers_all_arrive(app):
    @app.workflow("flow").as_code
    async def flow(run, state):
        got = []
        while len(got) < 25:
            with contextlib.suppress(TimeoutError):
                got.append(await asyncio.wait_for(run.wait_for_signal("n"), 0.004))
        return {"got": got}

    with Worker(app):
        run_id = flow.dispatch()
        for number in range(25):
            version = app.workflow_status(run_id).event_version
            eventually(lambda seen=version: app.workflow_status(run_id).event_version > seen)
            app.signal(run_id, "n", number)
        assert app.result(run_id, timeout=60) == {"got": list(range(25))}


def test_a_signal_that_is_one_transition_too_many_is_refused_to_its_sender(app, sandbox, echo):
    @app.workflow("flow").max_transitions(1).as_code
    async def flow(run, state):
        await run.step(echo, 1)
        return {"got": await run.wait_for_signal("go")}

    run_id = flow.dispatch()
    sandbox.run_until_idle()
    before = app.workflow_status(run_id)
    with pytest.raises(BudgetExceededError) as caught:
        app.signal(run_id, "go", "refused")
    assert (caught.value.limit, caught.value.needed) == ("max_transitions", 2)
    assert app.workflow_status(run_id) == before

    app.raise_budget(run_id, max_transitions=2)
    app.signal(run_id, "go", "accepted")
    assert sandbox.result(run_id) == {"got": "accepted"}


def test_a_buffered_signal_that_does_not_fit_fails_the_run(app, sandbox, echo):
    @app.workflow("flow").max_transitions(1).as_code
    async def flow(run, state):
        await run.step(echo, 1)
        await run.wait_for_signal("go")

    app.signal(run_id := flow.dispatch(), "go")
    sandbox.run_until_idle()
    assert app.workflow_status(run_id).failure.limit == "max_transitions"


def test_a_model_refuses_a_payload_and_a_gate_takes_a_decision(app, sandbox):
    @app.workflow("flow").as_code
    async def flow(run, state):
        count = await run.wait_for_signal("count", model=int)
        return {"count": count, "decision": (await run.wait_for_decision())["outcome"]}

    run_id = flow.dispatch()
    sandbox.run_until_idle()
    with pytest.raises(PayloadError):
        app.signal(run_id, "count", "many")
    app.signal(run_id, "count", 3)
    sandbox.run_until_idle()
    app.approve(run_id)
    assert sandbox.result(run_id) == {"count": 3, "decision": "approved"}


def test_a_worker_without_the_code_rests_while_a_timeout_waits_for_the_function(url, deploy):
    async def flow(run, state):
        await asyncio.gather(run.sleep(10), run.wait_for_signal("go", timeout=20))

    app, codeless = deploy(flow), deploy()
    run_id = app.dispatch("flow")
    Worker(app).run_until_idle()
    with Sandbox(codeless, url) as sandbox:
        sandbox.advance(30)
    assert app.workflow_status(run_id).status == "running"
