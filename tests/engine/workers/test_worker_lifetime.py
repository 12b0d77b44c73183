import asyncio
import gc
import signal
import threading
import tracemalloc
from contextlib import asynccontextmanager, contextmanager

import pytest

from reins import ArgumentError, DefinitionError, Reins, ReinsError, Worker
from reins.workers.supervisor import SupervisedWorker


def test_each_worker_enters_the_lifespan_once_on_the_handlers_loop(url):
    log = []

    @asynccontextmanager
    async def lifespan():
        log.append("enter")
        yield asyncio.get_running_loop()
        log.append("exit")

    with Reins(url, lifespan=lifespan) as app:

        @app.step
        async def on_loop(ctx):
            log.append(ctx.deps is asyncio.get_running_loop())

        @app.step
        def in_thread(ctx):
            log.append(ctx.deps.is_running())

        for _ in range(2):
            app.workflow("w").then(on_loop).then(in_thread).dispatch()
            Worker(app).run_until_idle()
    assert log == ["enter", True, True, "exit"] * 2


def test_a_lifespan_that_fails_stops_the_worker_before_it_takes_work(sqlite_url):
    @asynccontextmanager
    async def lifespan():
        yield 1 / 0

    with Reins(sqlite_url, lifespan=lifespan) as app:
        run_id = app.workflow("w").then(app.step(lambda: None, name="step")).dispatch()
        with pytest.raises(ZeroDivisionError), Worker(app):
            pass
        assert len(app.history(run_id)) == 1


def test_a_lifespan_that_no_worker_could_enter_is_refused_at_once():
    async def unmarked():
        yield

    @contextmanager
    def not_async():
        yield

    @asynccontextmanager
    async def with_a_parameter(app):
        yield

    for wrong in unmarked, not_async, with_a_parameter, "text":
        with pytest.raises(DefinitionError, match=r"^Reins\(\): lifespan"):
            Reins(lifespan=wrong)


def test_serve_uses_the_callers_loop_and_drains_when_cancelled(app):
    async def main():
        entered, release = asyncio.Event(), asyncio.Event()

        @app.step
        async def hold():
            entered.set()
            await release.wait()
            return {"same_loop": asyncio.get_running_loop() is serving.get_loop()}

        serving = asyncio.create_task(Worker(app).serve())
        run_id = await app.aio.dispatch(app.workflow("w").then(hold))
        await entered.wait()
        serving.cancel()
        asyncio.get_running_loop().call_later(0.05, release.set)
        with pytest.raises(asyncio.CancelledError):
            await serving
        return run_id

    assert app.result(asyncio.run(main()), 0) == {"same_loop": True}


def test_run_until_idle_works_beside_a_running_loop(app, run, noop):
    async def notebook():
        return run(app.workflow("w").then(noop))

    assert asyncio.run(notebook()).status == "completed"


def test_a_block_finishes_its_handlers_and_starts_nothing_afterwards(app, noop, calls):
    entered, release = threading.Event(), threading.Event()
    hold = app.step(lambda: entered.set() or (release.wait(60) and None), name="hold")
    with Worker(app) as worker:
        run_id = app.workflow("w").then(hold).then(noop).dispatch()
        assert entered.wait(30)
        worker.stop()
        release.set()
    status = app.workflow_status(run_id)
    assert (status.budget["transitions"], status.pending.kind, calls) == (1, "queued", [])
    assert status.pending.no_worker


def test_a_worker_can_be_used_again_but_not_twice_at_once(app, noop):
    worker = Worker(app)
    for _ in range(2):
        with worker:
            with pytest.raises(ReinsError, match="already running"):
                worker.run_until_idle()
            assert app.result(app.workflow("w").then(noop).dispatch(), 30) == {}
            worker.stop()


def test_a_handler_can_use_the_app(app, run):
    other = app.workflow("other").wait_for_signal("go")

    @app.step
    def in_thread():
        return {"other": other.dispatch()}

    @app.step
    async def on_loop(state, ctx):
        await app.aio.signal(state["other"], "go", {"n": 1})
        await app.aio.signal(ctx.run_id, "own", {"m": 2})
        return await app.aio.result(state["other"], 30)

    status = run(app.workflow("w").then(in_thread).then(on_loop).wait_for_signal("own"))
    assert (status.state["n"], status.state["m"]) == (1, 2)


def test_a_long_loop_yields_to_other_runs(app):
    arrived = []
    spin = app.step(lambda: None if arrived else {"_next_step": "spin"}, name="spin")
    arrive = app.step(lambda: arrived.append(True), name="arrive")
    looping = app.workflow("loop").max_transitions(20_000).then(spin).dispatch()
    app.workflow("other").then(arrive).dispatch()
    Worker(app, concurrency=1).run_until_idle()
    assert app.workflow_status(looping).status == "completed"


@pytest.mark.parametrize("wrong", [{"concurrency": 0}, {"lease_seconds": 0}, {"queues": "a"}])
def test_a_workers_wrong_option_is_named(offline, wrong):
    with pytest.raises(ArgumentError, match=next(iter(wrong))):
        Worker(offline, **wrong)


@pytest.mark.parametrize("own", [700, 90_000, 0])
def test_a_worker_leaves_its_hosts_garbage_collector_alone(app, own):
    earlier = gc.get_threshold()
    flow = app.workflow("w").then(app.step(name="look")(lambda: {"seen": gc.get_threshold()[0]}))
    gc.set_threshold(own)
    try:
        with Worker(app):
            Worker(app).run_until_idle()
            assert app.result(flow.dispatch(), 30) == {"seen": own}
        assert gc.get_threshold()[0] == own
    finally:
        gc.set_threshold(*earlier)


def deliver(*numbers):
    """At once, and each by itself. Real signals that come together are merged."""
    for number in numbers:
        signal.getsignal(number)(number, None)


@pytest.mark.parametrize(
    ("kind", "second", "ends_the_drain"),
    [
        (Worker, signal.SIGTERM, True),
        (SupervisedWorker, signal.SIGTERM, False),
        (SupervisedWorker, signal.SIGINT, True),
    ],
)
def test_a_second_signal_ends_the_drain_unless_a_supervisor_only_repeats_it(
    sqlite_url, kind, second, ends_the_drain
):
    async def work():
        deliver(signal.SIGTERM, second)
        await asyncio.sleep(3600 if ends_the_drain else 0.1)

    with Reins(sqlite_url) as app:
        run_id = app.workflow("w").then(app.step(work)).dispatch()
        kind(app, grace_seconds=3600).run()
        assert app.workflow_status(run_id).status == ("running" if ends_the_drain else "completed")


@pytest.mark.parametrize("stuck_at", ["start", "end"])
def test_a_second_signal_gets_past_a_lifespan_that_is_stuck(sqlite_url, monkeypatch, stuck_at):
    monkeypatch.setattr("reins.workers.worker._WIND_DOWN_SECONDS", 0)
    monkeypatch.setattr("reins.workers.worker._SIGNAL_SECONDS", 0.01)
    door, has_ended = threading.Event(), threading.Event()

    def get_stuck(where):
        if where == stuck_at:
            deliver(signal.SIGINT)
            door.wait()

    @asynccontextmanager
    async def lifespan():
        deliver(signal.SIGINT)
        get_stuck("start")
        yield
        get_stuck("end")
        has_ended.set()

    with Reins(sqlite_url, lifespan=lifespan) as app:
        Worker(app).run()
        assert not has_ended.is_set()
        door.set()
        has_ended.wait()


@pytest.mark.parametrize("outcome", ["completed", "failed"])
def test_a_runs_state_is_freed_without_the_garbage_collector(sqlite_url, outcome):
    async def work():
        assert outcome == "completed"

    with Reins(sqlite_url) as app:
        flow, size = app.workflow("w").then(app.step(work, max_attempts=1)), 200_000
        app.dispatch_many(flow, [{"text": "x" * size}] * 10)
        gc.disable()
        tracemalloc.start()
        try:
            Worker(app).run_until_idle()
            kept = [trace for trace in tracemalloc.take_snapshot().traces if trace.size >= size]
        finally:
            tracemalloc.stop()
            gc.enable()
        assert app.count_workflows(status=outcome) == 10
        assert len(kept) < 5
