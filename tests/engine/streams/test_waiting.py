"""A live reader is told why nothing comes."""

import threading
from itertools import islice

import pytest

from reins import Worker

from .screens import Screen, outline


@pytest.fixture
def say(app):
    return app.step(lambda ctx: ctx.emit(ctx.step), name="say", cost_units=2)


def test_each_open_decision_is_told_once_and_never_to_a_late_reader(app, sandbox, say):
    flow = app.workflow("w").then(say).wait_for_decision(name="one").wait_for_decision(name="two")
    screen = Screen(app, run_id := flow.dispatch())
    sandbox.run_until_idle()
    screen.sees("<waiting>")
    resumed = Screen(app, run_id, screen.chunks[-1].position)
    app.signal(run_id, "unrelated")
    app.approve(run_id)
    sandbox.run_until_idle()
    screen.sees("<waiting>", times=2)
    resumed.sees("<waiting>")
    app.approve(run_id)
    sandbox.run_until_idle()

    assert screen.to_the_end() == ["say", "<waiting>", "<waiting>"]
    assert [(c.step, c.value["reason"]) for c in screen.chunks[1:]] == [
        ("one", "decision"),
        ("two", "decision"),
    ]
    assert (resumed.to_the_end(), resumed.chunks) == (["<waiting>"], screen.chunks[2:])
    assert outline(app.stream(run_id)) == ["say"]


def test_a_step_that_waits_for_the_next_period_says_which_budget(app, sandbox, say):
    app.set_shared_budget("user:7", 3, per="month")
    run_id = app.workflow("w").then(say).then(say, name="more").dispatch(charge_to="user:7")
    sandbox.run_until_idle()
    (screen := Screen(app, run_id)).sees("<waiting>")
    sandbox.result(run_id)

    assert screen.to_the_end() == ["say", "<waiting>", "more"]
    assert screen.chunks[1].key == screen.chunks[2].key
    assert screen.chunks[1].value == {
        "reason": "budget",
        "message": "'more' is waiting for room in the shared budget 'user:7'.",
        "shared_budget": "user:7",
    }


def test_a_step_that_emits_and_is_held_back_again_is_told_of_again(app, sandbox):
    @app.workflow("w").as_code
    async def flow(run, state):
        await run.for_each(["a", "b", "c"], spell, concurrency=1)

    spell = app.step(lambda item, ctx: ctx.emit(item), name="spell")
    app.set_shared_budget("user:7", 1, per="month")
    run_id = flow.dispatch(charge_to="user:7")
    sandbox.run_until_idle()
    chunks = iter(app.stream(run_id))
    assert outline(islice(chunks, 2)) == ["a", "<waiting>"]
    app.top_up("user:7", 1)
    sandbox.run_until_idle()
    assert outline(islice(chunks, 2)) == ["b", "<waiting>"]


def test_a_hold_that_waits_for_another_to_settle_is_told_of(app):
    may_settle = threading.Event()

    @app.step
    def buy(ctx):
        with ctx.spend(up_to=6) as hold:
            ctx.emit("buying")
            may_settle.wait(30)
            hold.settle(1)

    app.set_shared_budget("user:7", 10)
    flow = app.workflow("w").charge_to("user:7").then(buy)
    with Worker(app):
        Screen(app, flow.dispatch()).sees("buying")
        (screen := Screen(app, flow.dispatch())).sees("<waiting>")
        may_settle.set()

        assert screen.to_the_end() == ["<waiting>", "buying"]
    assert "the shared budget 'user:7'" in screen.chunks[0].value["message"]


@pytest.mark.parametrize("limit", ["rate_limit", "tenant_rate_limit"])
def test_a_wait_at_a_handlers_limit_is_not_told_of_as_one_for_money(app, sandbox, limit):
    say = app.step(lambda ctx: ctx.emit("said"), name="say", **{limit: (1, 60)})
    run_id = app.workflow("w").then(say).then(say, name="again").dispatch(tenant="acme")
    sandbox.run_until_idle()
    (screen := Screen(app, run_id)).sees("said")

    sandbox.result(run_id)

    assert screen.to_the_end() == ["said", "said"]
