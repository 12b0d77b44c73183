import asyncio
import sys
import threading
from datetime import timedelta

import pytest

from reins import NonRetryableError, RunFailedError, Worker
from reins.testing import Sandbox
from support.waiting import eventually


def waits(app, run_id):
    failures = [event for event in app.history(run_id) if event.type == "AttemptFailed"]
    return [(event.retry_at - event.timestamp).total_seconds() for event in failures[:-1]]


def test_an_exception_is_tried_three_times_and_then_reported(app, run, types):
    @app.step(backoff=[0])
    def broken(ctx):
        raise ValueError(f"attempt {ctx.attempt} \0 \ud800")

    status = run(app.workflow("w").then(broken))
    failure = status.failure
    assert (failure.kind, failure.step, failure.error_type) == (
        "step_failed",
        "broken",
        "ValueError",
    )
    assert failure.message == "attempt 3 \0 \\ud800"
    assert "in broken" in failure.traceback
    assert types(status.id).count("AttemptFailed") == 3
    assert types(status.id)[-1] == "Failed"
    with pytest.raises(RunFailedError, match="ValueError: attempt 3") as raised:
        app.result(status.id)
    assert (raised.value.run_id, raised.value.failure) == (status.id, failure)


def test_the_last_backoff_repeats_and_a_steps_options_win(app, url):
    broken = app.step(lambda: 1 / 0, name="broken", max_attempts=2, backoff=[99])
    flow = app.workflow("w").then(broken, max_attempts=5, backoff=[10, timedelta(minutes=1)])
    with Sandbox(app, url) as sandbox:
        run_id = flow.dispatch()
        sandbox.advance(5)
        pending = app.workflow_status(run_id).pending
        assert (pending.kind, pending.attempt) == ("retry", 2)
        assert "division by zero" in pending.last_error
        assert pending.until > sandbox.now()
        sandbox.advance(200)
        assert app.workflow_status(run_id).status == "failed"
        assert waits(app, run_id) == [10, 60, 60, 60]


def test_the_default_backoff_grows_and_differs_between_runs(app, url):
    flow = app.workflow("w").then(app.step(lambda: 1 / 0, name="broken", max_attempts=5))
    with Sandbox(app, url) as sandbox:
        runs = flow.dispatch(), flow.dispatch()
        sandbox.advance(600)
        first, second = (waits(app, run_id) for run_id in runs)
    assert first != second
    assert first == sorted(first)
    assert first[3] > 4 * first[0] > 0


def refuse():
    raise NonRetryableError("no use")


@pytest.mark.parametrize(
    ("body", "told"),
    [
        (refuse, "no use"),
        (lambda: {"client": object()}, "client"),
        (lambda: {"_next_step": "nowhere"}, "'nowhere'"),
        (lambda: {"_secret": 1}, "'_secret'"),
        (lambda: ["not", "a", "mapping"], "must be a mapping"),
    ],
)
def test_what_another_attempt_could_not_mend_is_not_retried(app, run, types, body, told):
    status = run(app.workflow("w").then(app.step(body, name="once", backoff=[0])))
    assert told in status.failure.message
    assert types(status.id).count("AttemptStarted") == 1
    assert (status.state, status.budget["cost_units"]) == ({}, 0)


def test_no_exception_from_a_handler_takes_the_worker_down(app, run):
    class Unprintable(Exception):
        def __str__(self):
            raise RuntimeError

    async def on_loop(state):
        in_thread(state)

    def in_thread(state):
        raise errors[state["at"]]

    errors = [SystemExit(3), KeyboardInterrupt(), asyncio.CancelledError(), Unprintable()]
    for handler in app.step(on_loop), app.step(in_thread):
        for at, error in enumerate(errors):
            status = run(app.workflow("w").then(handler, max_attempts=1), {"at": at})
            assert status.failure.error_type == type(error).__name__


def test_a_huge_error_message_is_cut(app, run):
    shout = app.step(lambda: sys.exit("x" * 20_000_000), name="shout", max_attempts=1)
    failure = run(app.workflow("w").then(shout)).failure
    assert 1000 < len(failure.message) + len(failure.traceback) < 20_000


def test_a_timeout_cancels_an_async_handler_and_is_retried(app, run):
    cancelled = []

    @app.step(timeout=0.2, max_attempts=2, backoff=[0])
    async def stuck(ctx):
        try:
            await asyncio.Event().wait()
        finally:
            cancelled.append((ctx.attempt, ctx.cancelled))

    status = run(app.workflow("w").then(stuck))
    assert "Timeout" in status.failure.error_type
    assert cancelled == [(1, True), (2, True)]


def test_a_timeout_fails_a_handler_that_never_returns(app, run):
    release = threading.Event()

    async def deaf():
        while not release.is_set():
            await asyncio.gather(asyncio.sleep(0.01), return_exceptions=True)

    try:
        for handler in app.step(lambda: release.wait(100), name="stuck"), app.step(deaf):
            status = run(app.workflow("w").then(handler, timeout=0.1, max_attempts=1))
            assert "Timeout" in status.failure.error_type
    finally:
        release.set()


def test_a_thread_that_timed_out_keeps_its_slot(app, noop, calls):
    entered, release = threading.Event(), threading.Event()

    @app.step(timeout=0.3, max_attempts=1)
    def stuck():
        entered.set()
        release.wait(60)
        calls.append("stuck")

    first = app.workflow("w").then(stuck).dispatch()
    with Worker(app, concurrency=1):
        assert entered.wait(30)
        second = app.workflow("w").then(noop).dispatch()
        eventually(lambda: app.workflow_status(first).status == "failed")
        app.result(app.workflow("needs_no_slot").delay(0.1).dispatch(), 30)
        release.set()
        app.result(second, 30)
    assert calls == ["stuck", "noop"]


def test_only_the_open_attempts_result_counts(app, types):
    second_began, first_returned = threading.Event(), threading.Event()

    @app.step(timeout=1, backoff=[0], max_attempts=10)
    def overlapping(ctx):
        if ctx.attempt == 1:
            second_began.wait(60)
            first_returned.set()
        else:
            second_began.set()
            first_returned.wait(60)
        return {"is_late": ctx.attempt == 1}

    run_id = app.workflow("w").then(overlapping).dispatch()
    with Worker(app):
        assert app.result(run_id, 60) == {"is_late": False}
    assert types(run_id).count("StepCompleted") == 1


def test_a_key_is_the_same_across_attempts_and_differs_otherwise(app, run):
    keys = {}

    @app.step(backoff=[0])
    def charge(state, ctx, index=None):
        keys.setdefault((ctx.run_id, ctx.step, state["turn"], index), set()).add(ctx.key)
        assert ctx.attempt == 2

    @app.step
    def loop(state):
        return None if state["turn"] else {"turn": 1, "_next_step": "charge"}

    flow = app.workflow("w").then(charge).for_each("items", charge, "out").then(loop)
    for _ in range(2):
        assert run(flow, {"turn": 0, "items": ["same", "same"]}).status == "completed"
    assert [len(each) for each in keys.values()] == [1] * 12
    assert len(set.union(*keys.values())) == 12
