"""A retry never doubles the text, however its attempt was closed."""

import asyncio
import threading
from functools import partial

import pytest

from reins import NonRetryableError, Reins, RetryLater, Worker
from reins.application.reins import runtime_of
from reins.domain.commands import attempts
from support.waiting import eventually

from .screens import Screen, outline, text_of


@pytest.fixture
def screens():
    return []


def watched(app, screens, workflow, state=None):
    run_id = workflow.dispatch(state)
    screens.append(Screen(app, run_id))
    return run_id


def lose_its_worker(app, run_id):
    worker = app.workflow_status(run_id).pending.worker
    runtime_of(app).change(run_id, lambda run: attempts.lose(run, worker))


@pytest.mark.parametrize("error", [OSError("cut"), RetryLater(0)], ids=["failure", "deferral"])
def test_a_live_reader_gets_a_reset_and_a_late_one_gets_neither(app, screens, calls, error):
    @app.step(backoff=[0])
    def answer(ctx):
        calls.append(ctx.key)
        ctx.emit("Hel")
        if len(calls) == 1:
            screens[0].sees("Hel")
            raise error
        ctx.emit("lo")

    run_id = watched(app, screens, app.workflow("w").then(answer))
    Worker(app).run_until_idle()

    assert screens[0].to_the_end() == ["Hel", "<reset>", "Hel", "lo"]
    live = screens[0].chunks
    assert {(chunk.step, chunk.key) for chunk in live} == {("answer", calls[0])}
    assert list(app.stream(run_id)) == live[2:]
    for at, chunk in enumerate(live, 1):
        assert list(app.stream(run_id, after=chunk.position)) == live[at:]


@pytest.mark.parametrize("closed_by", ["timeout", "loss"])
@pytest.mark.parametrize("had_emitted", [True, False])
def test_what_a_closed_attempt_goes_on_emitting_is_dropped(app, screens, closed_by, had_emitted):
    retried, stale_has_emitted = threading.Event(), threading.Event()

    @app.step(backoff=[0], timeout=1.5 if closed_by == "timeout" else None)
    def answer(ctx):
        if ctx.attempt > 1:
            ctx.emit("new")
            retried.set()
            stale_has_emitted.wait(30)
            return {"checkpoint": ctx.last_checkpoint}
        if had_emitted:
            ctx.emit("old")
            screens[0].sees("old")
        if closed_by == "loss":
            lose_its_worker(app, ctx.run_id)
            ctx.emit("stale")
        retried.wait(30)
        ctx.emit("staler")
        ctx.checkpoint("stale")
        stale_has_emitted.set()
        return {"checkpoint": "the closed attempt's"}

    run_id = watched(app, screens, app.workflow("w").then(answer))
    with Worker(app):
        assert app.result(run_id, timeout=30) == {"checkpoint": None}

    assert screens[0].to_the_end() == ["old", "<reset>"] * had_emitted + ["new"]
    assert outline(app.stream(run_id)) == ["new"]


def test_a_cancel_from_another_process_resets_before_the_stream_ends(app, url, screens):
    @app.step
    async def answer(ctx):
        while True:
            ctx.emit("la")
            await asyncio.sleep(0.005)

    run_id = watched(app, screens, app.workflow("w").then(answer))
    with Worker(app), Reins(url) as elsewhere:
        screens[0].sees("la", times=3)
        elsewhere.cancel(run_id)
        assert screens[0].to_the_end()[-1] == "<reset>"

    assert text_of(screens[0].chunks) == list(app.stream(run_id)) == []


def test_a_result_that_a_budget_refuses_takes_its_text_with_it(app, screens):
    @app.step
    def answer(ctx):
        ctx.emit("big")
        screens[0].sees("big")
        return {"answer": "x" * 1000}

    watched(app, screens, app.workflow("w").max_state_bytes(100).then(answer))
    Worker(app).run_until_idle()

    assert screens[0].to_the_end() == ["big", "<reset>"]


def test_an_attempt_that_a_budget_stops_is_reset_and_its_rerun_is_kept(app, screens):
    @app.step
    def answer(ctx):
        ctx.emit("thinking")
        screens[0].sees("thinking")
        with ctx.spend(up_to=10):
            ctx.emit("paid")

    run_id = watched(app, screens, app.workflow("w").max_cost_units(5).then(answer))
    Worker(app).run_until_idle()
    assert screens[0].to_the_end() == ["thinking", "<reset>"]
    app.raise_budget(run_id, max_cost_units=20)
    Worker(app).run_until_idle()

    last = screens[0].chunks[-1].position
    assert outline(app.stream(run_id, last)) == outline(app.stream(run_id)) == ["thinking", "paid"]


def test_the_loser_of_a_race_is_reset_and_the_winner_kept(app, screens):
    @app.step
    async def slow(ctx):
        ctx.emit("slow")
        await asyncio.sleep(60)

    @app.step
    def fast(ctx):
        screens[0].sees("slow")
        ctx.emit("fast")

    @app.workflow("w").as_code
    async def race(run, state):
        tasks = [asyncio.ensure_future(run.step(each)) for each in (slow, fast)]
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        tasks[0].cancel()

    run_id = watched(app, screens, race)
    Worker(app).run_until_idle()

    assert screens[0].to_the_end() == ["slow", "fast", "<reset>"]
    assert text_of(screens[0].chunks) == outline(app.stream(run_id)) == ["fast"]


def test_each_item_has_its_own_text_and_one_commit_resets_many(app, screens):
    @app.step
    async def say(item, ctx):
        ctx.emit(item)
        if item == "done":
            return
        if item == "fatal":
            await asyncio.to_thread(eventually, lambda: len(screens[0].chunks) == 4)
            await asyncio.to_thread(eventually, lambda: len(app.history(ctx.run_id)) == 6)
            raise NonRetryableError("no")
        await asyncio.sleep(60)

    items = {"items": ["a", "done", "b", "fatal"]}
    run_id = watched(app, screens, app.workflow("w").for_each("items", say, "out"), items)
    Worker(app).run_until_idle()

    assert screens[0].to_the_end()[4:] == ["<reset>"] * 3
    assert text_of(screens[0].chunks) == outline(app.stream(run_id)) == ["done"]


def test_a_branch_that_a_retry_must_run_again_is_reset_though_it_had_returned(app, calls):
    def branch(ctx):
        calls.append(ctx.key)
        ctx.emit(ctx.key)
        return {"same" if len(calls) <= 2 else ctx.key[-1]: ctx.key}

    left, right = app.step(branch, name="left"), app.step(partial(branch), name="right")
    run_id = app.workflow("w").parallel(left, right).dispatch()
    Worker(app).run_until_idle()
    before = list(app.stream(run_id))
    app.retry(run_id)
    Worker(app).run_until_idle()

    chunks = before + list(app.stream(run_id, before[-1].position))
    assert len(calls) == 4
    assert sorted(text_of(chunks)) == sorted(outline(app.stream(run_id))) == sorted(set(calls))
