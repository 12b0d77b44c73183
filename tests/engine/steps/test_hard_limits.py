"""What a run keeps, and how often it is called, has a bound. Most are lowered here, for speed."""

import asyncio
import random

import pytest

from reins import PayloadError, RetryLater, StepFailedError
from reins.domain.commands import attempts, signal_limits
from reins.domain.values import sizes
from reins.workers.code import driver


@pytest.fixture
def listener(app):
    return app.workflow("listener").wait_for_signal("go", "go").wait_for_signal("stop", "stop")


@pytest.mark.parametrize(("limit", "value"), [("MAX_UNREAD", 3), ("MAX_UNREAD_BYTES", 350)])
def test_unread_signals_are_bounded_but_never_keep_out_the_awaited_one(
    app, listener, monkeypatch, limit, value
):
    monkeypatch.setattr(signal_limits, limit, value)
    run_id = listener.dispatch()
    for _ in range(3):
        app.signal(run_id, "noise", "x" * 100)

    with pytest.raises(PayloadError, match=r"no room for the signal 'noise'\. It has 3 unread"):
        app.signal(run_id, "noise", "x" * 100)
    app.signal(run_id, "go", "x" * 100)

    assert app.workflow_status(run_id).current_step == "stop"


def test_signal_keys_are_bounded_and_a_repeat_is_still_recognised(app, listener, monkeypatch):
    monkeypatch.setattr(signal_limits, "MAX_KEYS", 2)
    run_id = listener.dispatch()
    for key in "aba":
        app.signal(run_id, "noise", idempotency_key=key)

    with pytest.raises(PayloadError, match="limit of 2 idempotency keys"):
        app.signal(run_id, "noise", idempotency_key="c")


@pytest.mark.parametrize("source", ["items", "children", "one child, named often"])
def test_the_results_that_a_step_of_code_gathers_are_bounded(app, run, calls, monkeypatch, source):
    monkeypatch.setattr(sizes, "MAX_STATE_BYTES", sizes.MIB)

    @app.step
    def bulky(item=None):
        calls.append(item)
        return {"data": bytes(400_000)}

    child = app.workflow("child").then(bulky)

    @app.workflow("gather").as_code
    async def gather(run, state):
        try:
            if source == "items":
                await run.for_each(range(100), bulky, concurrency=1, mode="best_effort")
            elif source == "children":
                await run.wait_for_workflows(await run.start_workflows(range(3), child))
            else:
                await run.wait_for_workflows(await run.start_workflows([0], child) * 3)
        except StepFailedError as error:
            return {"error": str(error.failure)}

    assert run(gather).state["error"].endswith("is larger than the limit of 1 MiB.")
    assert len(calls) <= 3


def test_the_steps_that_code_has_open_at_once_are_bounded(app, run, noop, calls, monkeypatch):
    monkeypatch.setattr(driver, "MAX_OPEN_STEPS", 3)

    @app.workflow("wide").as_code
    async def wide(run, state):
        for width in (3, 4):
            await asyncio.gather(*(run.step(noop) for _ in range(width)))

    assert "4 steps open at once, and the limit is 3" in run(wide).failure.message
    assert len(calls) == 3


def test_a_handler_cannot_ask_to_be_called_again_at_once_for_ever(app, run, calls, monkeypatch):
    monkeypatch.setattr(attempts, "MAX_HASTY_RETRIES", 5)

    @app.step
    def spin():
        calls.append("spin")
        raise RetryLater(0)

    failure = run(app.workflow("spin").then(spin)).failure

    assert (failure.error_type, len(calls)) == ("RetryLater", 6)
    assert "limit of 5 retries in a row" in failure.message


def test_a_real_delay_ends_the_streak(app, sandbox, monkeypatch):
    monkeypatch.setattr(attempts, "MAX_HASTY_RETRIES", 2)
    delays = [0, 0, 60, 60, 60, 0, 0]

    @app.step
    def poll():
        if delays:
            raise RetryLater(delays.pop())

    assert sandbox.result(app.workflow("poll").then(poll).dispatch()) == {}


def test_a_retry_under_names_too_long_for_an_index_stops_no_worker(app, sandbox):
    chance = random.Random(1)  # So that PostgreSQL cannot compress them.
    handler, workflow, version, queue = (
        "".join(map(chr, chance.sample(range(0x4E00, 0x9F00), 255))) for _ in range(4)
    )

    @app.step(name=handler, max_attempts=2, backoff=[10])
    def flaky(ctx):
        assert ctx.attempt == 2

    @app.workflow(workflow).version(version).as_code
    async def flow(run, state):
        await run.step(flaky)

    run_id = flow.dispatch(queue=queue)
    sandbox.advance(20)

    assert app.workflow_status(run_id).status == "completed"
