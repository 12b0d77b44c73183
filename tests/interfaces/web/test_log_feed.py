"""Readers of the event stream share one reading of the log, and each still gets all of its own."""

import asyncio
import json

import pytest

from reins.application.reins import runtime_of
from reins.infrastructure.event_log.paging import Pager
from reins.interfaces.web import log_feed
from reins.interfaces.web.log_feed import Cursor, LogFeed

PATIENCE_SECONDS = 60


async def positions(feed, cursor, count, gate=None):
    found = []
    async for records in feed.follow(cursor):
        assert all(json.loads(record.json)["position"] == record.position for record in records)
        found += [record.position for record in records]
        if found and gate:
            await gate.wait()
        if len(found) >= count:
            break
    return found


async def until(condition):
    while not condition():  # noqa: ASYNC110
        await asyncio.sleep(0.01)


def run(coroutine):
    return asyncio.run(asyncio.wait_for(coroutine, PATIENCE_SECONDS))


@pytest.fixture
def dispatch(app):
    workflow = app.workflow("waits").wait_for_signal("go")
    workflow.dispatch({})
    return lambda: asyncio.to_thread(workflow.dispatch, {})


def test_idle_readers_and_those_who_want_nothing_read_nothing_themselves(
    app, dispatch, monkeypatch
):
    runtime, pagers, next_page = runtime_of(app), [], Pager.next_page
    end = [*app.events()][-1].position
    monkeypatch.setattr(Pager, "next_page", lambda p, **k: pagers.append(p) or next_page(p, **k))

    async def scene():
        feed = LogFeed(runtime)
        readers = [positions(feed, Cursor(runtime, end, ["Signaled"]), 1) for _ in range(50)]
        waiting = asyncio.gather(*readers)
        await until(lambda: len(pagers) > 2)
        run_ids = [await dispatch() for _ in range(5)]
        await app.aio.signal(run_ids[0], "go")
        return await waiting

    found = run(scene())
    assert len(set(pagers)) == 1
    assert found == [[each.position for each in app.events(types=["Signaled"])]] * 50


def test_late_and_slow_readers_miss_and_repeat_nothing(app, dispatch, monkeypatch):
    monkeypatch.setattr(log_feed, "_MAX_UNSENT_BYTES", 1000)
    monkeypatch.setattr(log_feed, "_MAX_STRETCH_BYTES", 1000)
    runtime = runtime_of(app)

    async def scene():
        feed, gate = LogFeed(runtime), asyncio.Event()

        def reader(gate=None):
            cursor = Cursor(runtime, 0, ["Dispatched"])
            return asyncio.create_task(positions(feed, cursor, 31, gate))

        slow, others = reader(gate), []
        for number in range(30):
            await dispatch()
            others += [reader()] if number % 5 == 0 else []
        found = await asyncio.gather(*others)
        gate.set()
        return [await slow, *found]

    found = run(scene())
    assert found == [[each.position for each in app.events(types=["Dispatched"])]] * 7
