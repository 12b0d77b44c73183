"""The next attempt has the latest checkpoint, however the last one ended."""

import asyncio

import pytest

from reins import PayloadError, RetryLater, Worker
from reins.application.reins import runtime_of
from support.waiting import eventually


@pytest.mark.parametrize("end", ["failure", "deferral", "timeout"])
def test_a_checkpoint_is_stored_before_its_attempt_is_closed(app, run, calls, end):
    @app.step(backoff=[0], timeout=0.5 if end == "timeout" else None)
    async def count(ctx):
        calls.append(ctx.last_checkpoint)
        if len(calls) == 1:
            for done in range(100):
                ctx.checkpoint({"done": done})
            if end == "timeout":
                await asyncio.sleep(60)
            raise OSError if end == "failure" else RetryLater(0)

    assert run(app.workflow("w").then(count)).status == "completed"
    assert calls[:2] == [None, {"done": 99}]


def test_it_outlasts_an_attempt_that_notes_none_and_an_operators_retry(app, settle, calls):
    @app.step(backoff=[0], max_attempts=2)
    def count(ctx):
        calls.append(ctx.last_checkpoint)
        if len(calls) == 1:
            ctx.checkpoint(7)
        if len(calls) < 3:
            raise OSError

    run_id = settle(app.workflow("w").then(count).dispatch()).id
    app.retry(run_id)

    assert settle(run_id).status == "completed"
    assert calls == [None, 7, 7]


def test_the_status_shows_it_and_last_checkpoint_stays_as_the_attempt_found_it(app, sandbox, calls):
    @app.step(backoff=[60])
    def count(ctx):
        ctx.checkpoint(ctx.attempt)
        eventually(lambda: app.workflow_status(ctx.run_id).pending.checkpoint == ctx.attempt)
        calls.append(ctx.last_checkpoint)
        raise OSError

    run_id = app.workflow("w").then(count).dispatch()
    assert app.workflow_status(run_id).pending.checkpoint is None
    sandbox.advance(100)
    assert app.workflow_status(run_id) == app.replay(run_id)
    app.pause(run_id)

    assert calls == [None, 1]
    assert app.workflow_status(run_id).pending.checkpoint == 2


def test_each_item_and_each_pass_through_a_step_has_its_own(app, run, calls):
    @app.step(backoff=[0])
    def work(item, ctx):
        calls.append((item, ctx.last_checkpoint))
        ctx.checkpoint(item)
        if ctx.attempt == 1:
            raise OSError

    @app.workflow("w").as_code
    async def twice(run, state):
        for _ in range(2):
            await run.for_each(["a", "b"], work)

    run(twice)
    assert sorted(calls, key=str) == sorted([(i, c) for i in "ab" for c in (None, i)] * 2, key=str)


def test_a_worker_that_is_stopped_stores_it_first(app, calls):
    @app.step
    async def count(ctx):
        calls.append(ctx.last_checkpoint)
        if len(calls) == 1:
            ctx.checkpoint("early")
            await asyncio.sleep(0.005)
            ctx.checkpoint("late")
            worker.stop()
            await asyncio.sleep(60)

    run_id = app.workflow("w").then(count).dispatch()
    (worker := Worker(app, grace_seconds=0)).run_until_idle()
    with Worker(app):
        app.result(run_id, timeout=30)

    assert calls == [None, "late"]


def test_one_that_cannot_be_stored_is_refused_and_the_earlier_one_kept(app, run, calls):
    @app.step(backoff=[0])
    def count(ctx):
        calls.append(ctx.last_checkpoint)
        if ctx.attempt == 1:
            ctx.checkpoint(1)
            with pytest.raises(PayloadError, match="The checkpoint cannot be stored"):
                ctx.checkpoint(object())
            calls.append("refused")
            raise OSError

    run(app.workflow("w").then(count))
    assert calls == [None, "refused", 1]


def test_after_a_flush_the_latest_is_stored(app, run, calls):
    @app.step
    async def count(ctx):
        await ctx.flush()
        for done in range(3):
            ctx.checkpoint(done)
            await ctx.flush()
            calls.append(app.workflow_status(ctx.run_id).pending.checkpoint)

    assert run(app.workflow("w").then(count)).status == "completed"
    assert calls == [0, 1, 2]


def test_a_flush_does_not_wait_for_what_comes_after_it(app, run, monkeypatch):
    database = runtime_of(app).database
    append = database.append_chunks

    @app.step(timeout=30, max_attempts=1)
    async def count(ctx):
        monkeypatch.setattr(database, "append_chunks", lambda rows: ctx.emit(0) or append(rows))
        ctx.checkpoint(1)
        await ctx.flush()
        return {"stored": app.workflow_status(ctx.run_id).pending.checkpoint}

    assert run(app.workflow("w").then(count)).state == {"stored": 1}
