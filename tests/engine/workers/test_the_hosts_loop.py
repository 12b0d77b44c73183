"""A worker leaves the event loop that it was lent as it found it."""

import asyncio
import sys
from functools import partial

from reins import Worker
from support.waiting import eventually


async def started(app, noop):
    serving = asyncio.create_task((worker := Worker(app)).serve())
    await asyncio.to_thread(app.result, app.workflow("w").then(noop).dispatch(), 30)

    async def stop():
        worker.stop()
        await serving

    return stop


def overrides(loop):
    return {name: value for name, value in vars(loop).items() if hasattr(type(loop), name)}


def test_the_loop_is_as_it_was_once_its_last_worker_has_gone(app, noop):
    @app.step(max_attempts=1)
    async def leave():
        asyncio.get_running_loop().call_soon(sys.exit, "enough")
        await asyncio.Future()

    async def main():
        loop = asyncio.get_running_loop()
        loop.call_later = partial(loop.call_later)
        before = overrides(loop)
        stop_first, stop_second = await started(app, noop), await started(app, noop)
        await stop_first()
        run_id = app.workflow("w").then(leave).dispatch()
        failure = await asyncio.to_thread(eventually, lambda: app.workflow_status(run_id).failure)
        await stop_second()
        assert str(failure) == "SystemExit: enough"
        assert overrides(loop) == before

    asyncio.run(main())


def test_what_the_host_sets_on_its_loop_meanwhile_stays(app, noop):
    async def main():
        loop, stop = asyncio.get_running_loop(), await started(app, noop)
        own = loop.call_soon = partial(loop.call_soon)
        await stop()
        assert overrides(loop) == {"call_soon": own}

    asyncio.run(main())


def test_the_hosts_callbacks_are_scheduled_as_they_were_given(app, noop):
    async def main():
        loop, stop = asyncio.get_running_loop(), await started(app, noop)
        loop.set_debug(True)
        loop.set_exception_handler(lambda _, context: heard.set_result(context))
        heard = loop.create_future()
        loop.call_later(0, divmod, 1, 0)
        report = await heard
        await stop()
        assert report["message"].startswith("Exception in callback divmod(")
        assert report["source_traceback"][-1].filename == __file__

    asyncio.run(main())


def test_a_sync_handler_can_set_up_its_threads_loop_before_using_it(app, run):
    @app.step(max_attempts=1)
    def with_own_loop():
        loop, heard = asyncio.get_event_loop(), []
        loop.set_exception_handler(
            lambda _, context: heard.append(type(context["exception"]).__name__)
        )
        loop.call_soon(divmod, 1, 0)
        loop.run_until_complete(asyncio.sleep(0))
        return {"heard": heard}

    status = run(app.workflow("w").then(with_own_loop))
    assert status.state == {"heard": ["ZeroDivisionError"]}


def test_asyncio_names_a_handlers_own_callbacks_and_tasks(app, run, caplog):
    @app.step
    async def careless():
        loop = asyncio.get_running_loop()
        loop.set_debug(True)
        loop.slow_callback_duration = 0
        loop.call_soon(divmod, 1, 0)
        await asyncio.create_task(asyncio.sleep(0), name="mine")

    run(app.workflow("w").then(careless))
    assert "Exception in callback divmod(1, 0)" in caplog.text
    assert "Executing <Task finished name='mine'" in caplog.text
