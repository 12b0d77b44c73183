"""A run that is only slow is never failed as blocked, and a replaced thread commits nothing."""

import asyncio
import threading

import pytest

from reins import Worker
from reins.application.reins import runtime_of
from reins.workers.engine.stragglers import Stragglers
from reins.workers.engine.watchdog import EngineThread
from reins.workers.handlers import stuck_threads
from support.waiting import eventually

PATIENCE = 30
LIMIT = 4


@pytest.fixture
def wait_looks(monkeypatch):
    """Blocks for so many of the watchdog's looks. It gives up a function after `LIMIT` of them.

    The watchdog takes no look but these, so a busy machine adds none.
    """
    asked, taken, look = [], [], Stragglers.look
    monkeypatch.setattr("reins.workers.engine.watchdog.LOOK_SECONDS", 0.02)
    monkeypatch.setattr(stuck_threads, "most_looks", lambda seconds: LIMIT)
    monkeypatch.setattr(
        Stragglers, "look", lambda self: len(taken) < len(asked) and taken.append(look(self))
    )

    def wait(count):
        asked.extend(range(count))
        eventually(lambda: len(taken) == len(asked), PATIENCE, interval=0.002)

    return wait


def test_a_function_that_keeps_asking_for_steps_is_not_blocked(app, run, noop, wait_looks):
    @app.workflow("wide").as_code
    async def wide(run, state):
        steps = []
        for _ in range(3 * LIMIT):
            wait_looks(1)
            steps.append(asyncio.ensure_future(run.step(noop)))
        return {"count": len(await asyncio.gather(*steps))}

    assert run(wide).state == {"count": 3 * LIMIT}


def test_functions_that_take_turns_are_not_failed_for_each_others_time(app, wait_looks):
    turn, arrived = threading.Lock(), threading.Barrier(2 * LIMIT)

    @app.workflow("queueing").as_code
    async def queueing(run, state):
        arrived.wait(PATIENCE)
        with turn:
            wait_looks(1)
        return {"is_through": True}

    run_ids = [queueing.dispatch() for _ in range(arrived.parties)]
    Worker(app).run_until_idle()
    assert [app.workflow_status(each).failure for each in run_ids] == [None] * len(run_ids)


def test_a_slow_read_of_the_history_is_not_blocking(app, noop, wait_looks, monkeypatch):
    @app.workflow("resumed").as_code
    async def resumed(run, state):
        await run.step(noop)
        await run.wait_for_signal("go")
        await run.step(noop)
        return {"is_through": True}

    run_id, runs, reads = resumed.dispatch(), runtime_of(app).store.runs, []
    Worker(app).run_until_idle()
    app.signal(run_id, "go")
    history = runs.history
    monkeypatch.setattr(
        runs, "history", lambda *args: reads.append(wait_looks(3 * LIMIT)) or history(*args)
    )
    Worker(app).run_until_idle()
    assert reads
    assert app.result(run_id, 0) == {"is_through": True}


def test_a_replaced_thread_leaves_the_database_to_the_new_one(app, noop, monkeypatch):
    engines, replaced, users = [], set(), set()
    start, database = EngineThread.run, runtime_of(app).database
    monkeypatch.setattr(
        EngineThread, "run", lambda self, work: engines.append(self) or start(self, work)
    )
    child = app.workflow("child").then(noop)

    @app.workflow("parent").as_code
    async def parent(run, state):
        eventually(lambda engine=engines[-1]: engine.blocked, PATIENCE)
        replaced.add(threading.current_thread())
        await run.start_workflows([{"key": "a"}], child, key_field="key")
        return {"is_through": True}

    def noting(method):
        def call(*args, **options):
            users.update(replaced & {threading.current_thread()})
            return method(*args, **options)

        return call

    child.dispatch()
    run_id = parent.dispatch()
    for name in ("query", "commit"):
        monkeypatch.setattr(database, name, noting(getattr(database, name)))
    Worker(app).run_until_idle()
    assert (app.result(run_id, 0), len(replaced), users) == ({"is_through": True}, 1, set())
