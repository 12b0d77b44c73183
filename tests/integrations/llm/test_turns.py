"""Requests that one handler makes at the same time, with room for only a few of their holds."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context

import pytest

from reins import BudgetExceededError
from reins.integrations.llm import turns
from support.provider import Reply
from support.waiting import eventually

from .sdks import Way, holds, one_database, workflow_of

ROOM_FOR_TWO, WIDTH = 6_000, 12  # A hold is about 2,600, and a call costs about 15.

pytestmark = one_database


def fan_out(way, sdk):
    ask = way.handler(sdk)

    async def in_tasks():
        await asyncio.gather(*(ask() for _ in range(WIDTH)))

    def in_threads():
        with ThreadPoolExecutor(WIDTH) as pool:
            for future in [pool.submit(copy_context().run, ask) for _ in range(WIDTH)]:
                future.result()

    return in_tasks if way.is_async else in_threads


each_manner = pytest.mark.parametrize(
    "way",
    [Way("chat", streams, awaits) for streams in (False, True) for awaits in (False, True)],
    ids=str,
)


@each_manner
def test_requests_that_do_not_fit_together_take_turns(app, run, provider, way):
    status = run(workflow_of(app, fan_out(way, way.sdk(provider)), ROOM_FOR_TWO))

    assert status.failure is None
    assert holds(app, status.id) == [(provider.requests[0].cost, False)] * WIDTH


@each_manner
def test_a_fan_out_that_runs_out_of_money_stops_with_nothing_in_flight(app, run, provider, way):
    provider.answer = lambda request: Reply(output_tokens=2_000)
    status = run(workflow_of(app, fan_out(way, way.sdk(provider)), ROOM_FOR_TWO))

    assert status.failure.limit == "max_cost_units"
    assert holds(app, status.id) == [(provider.requests[0].cost, False)] * 3
    assert len(provider.requests) == 3


def test_a_request_does_not_wait_for_a_stream_that_waits_for_it(app, run, provider, monkeypatch):
    monkeypatch.setattr(turns, "_UNREAD_SECONDS", 0.05)
    way = Way("chat", is_streamed=True, is_async=True)

    async def open_all_first():
        sdk = way.sdk(provider)
        opened = await asyncio.gather(*(way.create(sdk) for _ in range(4)), return_exceptions=True)
        return {"refused": sum(isinstance(each, BudgetExceededError) for each in opened)}

    assert run(workflow_of(app, open_all_first, ROOM_FOR_TWO)).state == {"refused": 2}


def test_a_request_that_is_cancelled_in_line_costs_nothing_and_holds_nobody_up(app, run, provider):
    way = Way("chat", is_async=True)
    provider.script = [Reply(fault="hang")]

    async def give_up():
        sdk = way.sdk(provider)
        slow = asyncio.create_task(way.create(sdk))
        await asyncio.to_thread(eventually, lambda: provider.requests)
        first, second = (asyncio.create_task(way.create(sdk)) for _ in range(2))
        await asyncio.wait([first, second], timeout=0.1)
        first.cancel()
        slow.cancel()
        with pytest.raises(BudgetExceededError):
            await second

    status = run(workflow_of(app, give_up, ROOM_FOR_TWO // 2))

    assert status.failure is None
    assert len(holds(app, status.id)) == len(provider.requests) == 1
