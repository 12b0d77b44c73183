"""Whatever a handler does, only its own run suffers, and it says why."""

import asyncio
import logging
import sys
import threading
from dataclasses import dataclass

import pytest

from reins import Reins, RetryLater, Worker
from support.waiting import eventually


async def exit_soon():
    await asyncio.sleep(0)
    sys.exit("enough")


async def interrupt():
    raise KeyboardInterrupt("enough")


async def in_gathered_task():
    await asyncio.gather(exit_soon(), asyncio.sleep(600))


async def in_task_group():
    async with asyncio.TaskGroup() as group:
        group.create_task(interrupt())


async def in_forgotten_task():
    await asyncio.wait([asyncio.create_task(exit_soon()), asyncio.Future()])


async def in_timer():
    asyncio.get_running_loop().call_later(0.001, sys.exit, "enough")
    await asyncio.Future()


async def in_done_callback():
    asyncio.create_task(asyncio.sleep(0)).add_done_callback(lambda _: sys.exit("enough"))
    await asyncio.Future()


def in_block(app, wait):
    with Worker(app):
        wait()


def until_idle(app, wait):
    Worker(app).run_until_idle()


def served(app, wait):
    async def main():
        serving = asyncio.create_task((worker := Worker(app)).serve())
        await asyncio.to_thread(wait)
        worker.stop()
        await serving

    asyncio.run(main())


@pytest.mark.parametrize("work", [in_block, until_idle, served])
def test_an_exit_in_what_a_handler_started_fails_only_its_attempt(app, work):
    ways = in_gathered_task, in_task_group, in_forgotten_task, in_timer, in_done_callback
    run_ids = [app.workflow("w").then(app.step(way, max_attempts=1)).dispatch() for way in ways]

    def failures():
        return [app.workflow_status(run_id).failure for run_id in run_ids]

    @app.step(max_attempts=1)
    async def bystander():
        await asyncio.to_thread(eventually, lambda: all(failures()))

    other = app.workflow("w").then(bystander).dispatch()
    work(app, lambda: app.result(other, 30))
    assert app.result(other, 0) == {}
    assert sorted(map(str, failures())) == [
        "KeyboardInterrupt: enough",
        *["SystemExit: enough"] * 4,
    ]


def test_an_exit_after_the_handler_has_returned_is_logged(app, run, noop, caplog):
    @app.step
    async def leave():
        asyncio.get_running_loop().call_soon(sys.exit)

    status = run(app.workflow("w").then(leave).then(noop))
    assert status.status == "completed"
    assert [r.run_id for r in caplog.records if "tried to exit" in r.message] == [status.id]


def test_the_hosts_own_exit_still_ends_its_loop(app):
    async def main():
        serving = asyncio.create_task(Worker(app).serve())
        await asyncio.sleep(0)
        asyncio.get_running_loop().call_soon(sys.exit, 5)
        await serving

    with pytest.raises(SystemExit, match="5"):
        asyncio.run(main())


class Proxy(Exception):
    def __getattr__(self, name):
        raise KeyError(name)


class Undecided(Exception):
    def __str__(self):  # noqa: PLE0307
        sys.exit()

    __repr__ = __bool__ = __str__


class Empty(Exception):
    def __len__(self):
        return 0


@dataclass
class Throttled(RetryLater):
    """It never says for how long."""


@pytest.mark.parametrize("kind", [Proxy, Undecided, Empty, Throttled])
def test_an_error_that_cannot_be_examined_still_fails_its_attempt(app, kind):
    def fail():
        raise kind

    async def fail_on_loop():
        fail()

    @app.workflow("code").as_code
    async def fail_in_code(run, state):
        fail()

    flows = [app.workflow("w").then(app.step(f, max_attempts=1)) for f in (fail, fail_on_loop)]
    with Worker(app, grace_seconds=0):
        for run_id in [flow.dispatch() for flow in [*flows, fail_in_code]]:
            failure = eventually(lambda run_id=run_id: app.workflow_status(run_id).failure)
            assert failure.error_type == kind.__name__
            assert "in fail" in failure.traceback


def test_a_logging_filter_that_raises_does_not_end_the_worker(app, run, noop, capsys):
    def needs_a_user(record):
        return record.user

    @app.step(backoff=[0])
    def flaky(ctx):
        assert ctx.attempt == 2

    logging.getLogger("reins").addFilter(needs_a_user)
    try:
        assert run(app.workflow("w").then(flaky).then(noop)).status == "completed"
    finally:
        logging.getLogger("reins").removeFilter(needs_a_user)
    assert "no attribute 'user'" in capsys.readouterr().err


def test_slow_calls_in_threads_leave_a_thread_for_every_other_handler(sqlite_url):
    everyone = threading.Barrier(40, timeout=60)

    async def meet():
        await asyncio.to_thread(everyone.wait)

    with Reins(sqlite_url) as app:
        flow = app.workflow("w").for_each("items", app.step(meet, max_attempts=1), "met")
        run_id = flow.dispatch({"items": [0] * 40})
        Worker(app, concurrency=40).run_until_idle()

        assert app.result(run_id, 0)["met"] == [None] * 40
