"""What works in a script, or under `asyncio.run`, works in a handler."""

import asyncio
import decimal
import signal
from contextlib import asynccontextmanager
from contextvars import ContextVar
from functools import partial

import pytest

from reins import NonRetryableError, Reins, RetryLater, Worker
from reins.workers.handlers.thread_loops import ThreadLoop
from support.processes import Deployment

FORKING = """
    import multiprocessing
    import subprocess
    import sys
    from concurrent.futures import ProcessPoolExecutor

    @app.step(max_attempts=1)
    def fork():
        for _ in range(3):  # Children that have only just been forked must hear SIGTERM too.
            with multiprocessing.Pool(2):
                pass
        with multiprocessing.Pool(2) as pool, ProcessPoolExecutor(1) as executor:
            pool.apply_async(time.sleep, [600])
            sizes = [*pool.map(abs, [-1, -2]), executor.submit(abs, -3).result()]
        (child := multiprocessing.Process(target=time.sleep, args=[600])).start()
        child.terminate()
        child.join()
        with subprocess.Popen(["sleep", "600"], preexec_fn=os.setsid) as program:
            program.terminate()
        if (pid := os.fork()) == 0:
            sys.exit(7)
        forked = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        ends = [child.exitcode, program.returncode, forked]
        return {"sizes": sizes, "ends": ends, "method": multiprocessing.get_start_method()}

    @app.step(max_attempts=1)
    async def fork_on_loop():
        return {"on_loop": fork()["ends"]}

    flow = app.workflow("flow").then(fork).then(fork_on_loop)
    default_method = multiprocessing.get_all_start_methods()[0]
"""

SCRIPT = "import asyncio, reins; from deployed import app; worker = reins.Worker(app)"
COMMAND = ["-m", "reins.interfaces.cli", "worker", "deployed:app"]


@pytest.mark.parametrize(
    "arguments",
    [
        ["-c", f"{SCRIPT}; worker.run()"],
        ["-c", f"{SCRIPT}; asyncio.run(worker.serve())"],
        COMMAND,
        [*COMMAND, "--processes", "1"],
    ],
    ids=["run", "serve", "command", "processes"],
)
def test_a_handlers_processes_start_and_end_as_a_scripts_do(url, tmp_path, arguments):
    with Deployment(tmp_path, url, FORKING) as deployment:
        run_id = deployment.module.flow.dispatch()
        worker = deployment.start(*arguments)
        ends = [-signal.SIGTERM, -signal.SIGTERM, 7]
        assert deployment.app.result(run_id, 60) == {
            "sizes": [1, 2, 3],
            "ends": ends,
            "on_loop": ends,
            "method": deployment.module.default_method,
        }
        worker.send(signal.SIGTERM)
        worker.finish()


async def raise_in_a_task_group(*errors):
    async def fail(error):
        raise error

    async with asyncio.TaskGroup() as group:
        for error in errors:
            group.create_task(fail(error))


def test_a_non_retryable_error_in_a_group_is_not_retried(app, run, calls):
    @app.step(backoff=[0])
    async def gather():
        calls.append("gather")
        nested = ExceptionGroup("inner", [NonRetryableError("no use")])
        await raise_in_a_task_group(OSError("passing"), RetryLater(0), nested)

    failure = run(app.workflow("w").then(gather)).failure
    assert (str(failure), calls) == ("NonRetryableError: no use", ["gather"])
    assert "OSError: passing" in failure.traceback


def test_a_group_of_retry_laters_waits_for_the_longest(app, sandbox, calls):
    @app.step(max_attempts=1)
    async def gather(ctx):
        calls.append(ctx.attempt)
        if len(calls) == 1:
            await raise_in_a_task_group(RetryLater(10), RetryLater(100))

    run_id = app.workflow("w").then(gather).dispatch()
    sandbox.advance(50)
    assert calls == [1]
    sandbox.advance(60)
    assert (app.workflow_status(run_id).status, calls) == ("completed", [1, 1])


def test_a_retry_later_does_not_hide_an_error_beside_it(app, run):
    @app.step(max_attempts=1)
    async def gather():
        await raise_in_a_task_group(RetryLater(10), OSError("broken"))

    assert "OSError: broken" in run(app.workflow("w").then(gather)).failure.traceback


def test_whatever_awaitable_a_handler_gives_is_awaited(app, run):
    async def answer(key):
        await asyncio.sleep(0)
        return {key: True}

    class Callable:
        async def __call__(self):
            return await answer("object")

    class Awaitable:
        def __await__(self):
            return answer("awaitable").__await__()

    flow = app.workflow("w")
    for at, handler in enumerate([Callable(), partial(answer, "partial"), lambda: Awaitable()]):  # noqa: PLW0108
        flow = flow.then(app.step(handler, name=f"handler{at}"))
    assert run(flow).state == {"object": True, "partial": True, "awaitable": True}


def test_a_loop_that_no_handler_used_is_not_opened_to_be_closed(monkeypatch):
    monkeypatch.setattr("socket.socketpair", lambda: pytest.fail("It was opened."))
    ThreadLoop().close()


def test_a_sync_handler_has_an_event_loop_whatever_the_last_one_did(app):
    @app.step(max_attempts=1)
    def use_a_loop(item):
        loop = asyncio.get_event_loop()
        answer = loop.run_until_complete(asyncio.sleep(0, item))
        if item == "close":
            loop.close()
        return asyncio.run(asyncio.sleep(0, answer)) if item == "run" else answer

    items = ["run", "close", "keep", "keep"]
    run_id = app.workflow("w").for_each("items", use_a_loop, "out").dispatch({"items": items})
    Worker(app, concurrency=1).run_until_idle()
    assert app.result(run_id, 0)["out"] == items


def test_handlers_see_the_context_variables_of_the_program_and_not_of_one_another(url):
    program, client = ContextVar("program"), ContextVar("client")

    @asynccontextmanager
    async def lifespan():
        client.set("opened")
        yield

    def look():
        seen = [program.get(), client.get(), decimal.getcontext().prec]
        program.set("changed")
        decimal.getcontext().prec = 3
        return seen

    async def look_on_loop():
        return look()

    with Reins(url, lifespan=lifespan) as app, decimal.localcontext(prec=40):
        program.set("set")
        flow = app.workflow("w").for_each("items", app.step(look), "sync")
        run_id = flow.for_each("items", app.step(look_on_loop), "async").dispatch({"items": [1, 2]})
        Worker(app, concurrency=1).run_until_idle()
        result = app.result(run_id, 0)
        assert result["sync"] == result["async"] == [["set", "opened", 40]] * 2
        assert decimal.getcontext().prec == 40


def test_a_workflows_function_sees_the_context_variables_of_the_program(app):
    program = ContextVar("program")

    @app.workflow("w").as_code
    async def flow(run, state):
        seen = [program.get(), decimal.getcontext().prec]
        program.set("changed")
        decimal.getcontext().prec = 3
        return {"seen": seen}

    program.set("set")
    with decimal.localcontext(prec=40):
        run_ids = [flow.dispatch() for _ in range(2)]
        Worker(app).run_until_idle()
    assert [app.result(run_id, 0) for run_id in run_ids] == [{"seen": ["set", 28]}] * 2


def test_a_handler_may_tidy_up_its_loop_as_a_script_would(app, run):
    @app.step(max_attempts=1)
    async def tidy():
        background = asyncio.create_task(asyncio.sleep(600))
        others = asyncio.all_tasks() - {asyncio.current_task()}
        for task in others:
            task.cancel()
        await asyncio.gather(*others, return_exceptions=True)
        asyncio.get_running_loop().stop()
        return {"is_tidy": background.cancelled()}

    assert run(app.workflow("w").then(tidy).then(tidy, name="again")).state == {"is_tidy": True}
