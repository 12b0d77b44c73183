"""An item that is due to be tried again goes before those that have not begun."""

import asyncio

import pytest

from reins import RetryLater, Worker
from reins.application.reins import runtime_of
from reins.domain.commands import attempts
from support.waiting import eventually


@pytest.fixture(params=["builder", "code"])
def fan_out(app, request):
    def fan_out(handler):
        async def function(run, state):
            await run.for_each(state["items"], handler, concurrency=1)

        flow = app.workflow("flow").must_complete_within(3600)
        if request.param == "code":
            flow = flow.as_code(function)
        else:
            flow = flow.for_each("items", handler, "out", concurrency=1)
        return flow.dispatch({"items": [0, 1, 2, 3]})

    return fan_out


@pytest.mark.parametrize(
    ("error", "order"),
    [
        (RetryLater(0), [0, 1, 1, 2, 3]),
        (RetryLater(30), [0, 1, 2, 1, 3]),
        (OSError(), [0, 1, 2, 1, 3]),
    ],
    ids=repr,
)
def test_an_item_gives_up_its_place_only_until_its_delay_is_over(
    app, sandbox, fan_out, calls, error, order
):
    @app.step(backoff=[30])
    def work(item):
        calls.append(item)
        if calls == [0, 1]:
            raise error
        if item == 2:
            sandbox.jump(60)

    sandbox.result(fan_out(work))
    assert calls == order


def test_an_item_that_keeps_asking_for_no_delay_starves_no_other(app, sandbox, fan_out, calls):
    @app.step
    def work(item):
        calls.append(item)
        if item == 0 and 1 not in calls:
            raise RetryLater(0)

    sandbox.result(fan_out(work))
    assert len(calls) < 20


@pytest.mark.parametrize("mishap", ["lost worker", "deadline"])
def test_an_item_that_was_cut_short_goes_first(app, sandbox, fan_out, calls, mishap):
    @app.step
    async def work(item):
        calls.append(item)
        if calls == [0, 1]:
            await asyncio.Event().wait()

    run_id = fan_out(work)
    with Worker(app, lease_seconds=7200):
        eventually(lambda: calls == [0, 1])
        if mishap == "deadline":
            sandbox.advance(3601)
            app.retry(run_id)
        else:
            worker = app.workflow_status(run_id).pending.worker
            runtime_of(app).change(run_id, lambda run: attempts.lose(run, worker))
        app.result(run_id, timeout=60)

    assert calls == [0, 1, 1, 2, 3]
