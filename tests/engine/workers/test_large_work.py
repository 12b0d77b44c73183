"""A large load, decision or commit holds up no small one, and memory is bounded by bytes."""

import sqlite3
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import psycopg
import pytest
from pydantic import BaseModel, field_serializer, field_validator

from reins import Worker
from reins.application.reins import runtime_of
from reins.workers.chores import child_runs
from reins.workers.code import driver
from reins.workers.engine import backpressure
from reins.workers.engine.claims import Claims
from reins.workers.handlers.large_values import seems_large
from support.sql import execute
from support.waiting import eventually

PATIENCE = 30
LARGE = "x" * 1_100_000

only_on_postgres = pytest.mark.parametrize("url", ["postgres"], indirect=True)


@pytest.fixture
def stalling(monkeypatch):
    """Within the block, the chosen calls wait. It yields an event that the first one sets."""

    @contextmanager
    def stalling(owner, name, when=lambda *args: True):
        real, reached, over = getattr(owner, name), threading.Event(), threading.Event()

        def call(*args):
            if when(*args):
                reached.set()
                over.wait()
            return real(*args)

        monkeypatch.setattr(owner, name, call)
        try:
            yield reached
        finally:
            over.set()

    return stalling


@pytest.fixture
def bystander(app, noop):
    flow = app.workflow("bystander").then(noop)
    return lambda: app.result(flow.dispatch({"n": 1}), PATIENCE) == {"n": 1}


@pytest.fixture
def little_memory(monkeypatch):
    """Room for two large values with their copies."""
    monkeypatch.setattr(backpressure, "_limit_for", lambda settings: 4.5 * len(LARGE))


def is_large(batch, now):
    return batch.size > len(LARGE)


def test_a_large_commit_holds_up_no_small_one(app, stalling, bystander):
    flow = app.workflow("w").then(app.step(lambda: {"text": LARGE}, name="say"))
    with Worker(app):
        with stalling(runtime_of(app).database, "commit", is_large) as reached:
            run_ids = [flow.dispatch() for _ in range(6)]
            assert reached.wait(PATIENCE)
            assert bystander()
        assert [app.result(each, PATIENCE) for each in run_ids] == [{"text": LARGE}] * 6


def test_a_thread_does_not_queue_behind_another_threads_large_write(app, noop, stalling):
    flow = app.workflow("w").then(noop)
    with ThreadPoolExecutor() as threads:
        with stalling(runtime_of(app).database, "commit", is_large) as reached:
            large = threads.submit(flow.dispatch, {"text": LARGE})
            assert reached.wait(PATIENCE)
            small = threads.submit(flow.dispatch).result(PATIENCE)
        assert app.workflow_status(small).state == {}
        assert app.workflow_status(large.result(PATIENCE)).state == {"text": LARGE}


@only_on_postgres
def test_the_next_batch_is_decided_while_the_last_one_commits(app, noop, calls, stalling):
    app.pause_queue("default")
    run_ids, firsts = app.dispatch_many(app.workflow("w").then(noop), [{}] * 64), iter([True])

    def is_first(batch, now):
        return "open_queues" in batch.rows and next(firsts, False)

    with Worker(app, concurrency=64):
        with stalling(runtime_of(app).database, "commit", is_first) as reached:
            app.resume_queue("default")
            assert reached.wait(PATIENCE)
            eventually(lambda: len(calls) == 32)
        assert [app.result(each, PATIENCE) for each in run_ids] == [{}] * 64
    assert len(calls) == 64


def test_a_lone_commit_is_made_on_the_engines_own_thread(app, noop, monkeypatch):
    database, threads = runtime_of(app).database, set()
    real = database.commit
    flow = app.workflow("w").then(noop, name="a").then(noop, name="b")
    flow.dispatch()
    monkeypatch.setattr(
        database, "commit", lambda *args: threads.add(threading.current_thread()) or real(*args)
    )
    Worker(app).run_until_idle()
    assert [thread.name for thread in threads] == ["reins-engine"]


def test_a_large_load_holds_up_no_small_one(app, noop, stalling, bystander):
    run_id = app.workflow("w").then(noop).dispatch({"text": LARGE})
    is_a_workers = lambda known: run_id in known  # noqa: E731
    with (
        stalling(runtime_of(app).store.runs, "get_many", is_a_workers) as reached,
        Worker(app, grace_seconds=0, lease_seconds=0.5),
    ):
        assert reached.wait(PATIENCE)
        assert bystander()
    with Worker(app):
        assert app.result(run_id, PATIENCE) == {"text": LARGE}


def test_a_large_dispatch_in_a_transaction_holds_up_no_small_one(
    app, url, noop, stalling, bystander
):
    flow, path = app.workflow("w").then(noop), url.removeprefix("sqlite:///")
    with (
        Worker(app),
        closing(psycopg.connect(url) if path == url else sqlite3.connect(path)) as own,
    ):
        with stalling(runtime_of(app).database, "commit", is_large) as reached:
            run_id = flow.dispatch({"text": LARGE}, connection=own)
            own.commit()
            assert reached.wait(PATIENCE)
            assert bystander()
        assert app.result(run_id, PATIENCE) == {"text": LARGE}


def test_starting_many_children_holds_up_nobody_and_starts_all_or_none(app, stalling, bystander):
    child = app.workflow("child").wait_for_signal("go")
    parent = app.workflow("parent").max_started_workflows(300).start_workflows("items", child)
    usual = sys.getswitchinterval()
    with Worker(app):
        with stalling(child_runs, "_child") as reached:
            fits, too_many = (parent.dispatch({"items": [0] * count}) for count in (300, 301))
            assert reached.wait(PATIENCE)
            assert bystander()
            assert not [*app.list_workflows(name="child")]
        started = app.result(fits, PATIENCE)["started_workflow_ids"]
    assert {run.id for run in app.list_workflows(name="child")} == set(started)
    assert (len(started), app.workflow_status(too_many).status) == (300, "failed")
    eventually(lambda: sys.getswitchinterval() == usual)


def test_a_long_replay_does_not_wait_for_the_watchdog(
    app, noop, calls, stalling, bystander, monkeypatch
):
    @app.workflow("long").as_code
    async def long(run, state):
        drawn = [(await run.step(noop), run.random())[1] for _ in range(10)]
        run.set_state(before=drawn)
        await run.wait_for_signal("go")
        await run.step(noop)
        return {"after": drawn}

    run_id = long.dispatch()
    Worker(app).run_until_idle()
    monkeypatch.setattr(driver, "_MOST_EVENTS_OF_A_SHORT_REPLAY", 10)
    monkeypatch.setattr("reins.workers.engine.watchdog.LOOK_SECONDS", 3600)
    with Worker(app):
        with stalling(runtime_of(app).store.runs, "history") as reached:
            app.signal(run_id, "go")
            assert reached.wait(PATIENCE)
            assert bystander()
        state = app.result(run_id, PATIENCE)
    assert (state["after"], len(calls)) == (state["before"], 12)


def test_large_inputs_wait_for_room_and_small_ones_do_not(app, little_memory, calls):
    go = threading.Event()

    @app.step
    def read(state):
        if len(state["text"]) > 1:
            calls.append(go.is_set())
            go.wait(PATIENCE)
        return {"_drop": ["text"]}

    flow = app.workflow("w").then(read)
    run_ids = [flow.dispatch({"text": LARGE}) for _ in range(6)]
    with Worker(app):
        eventually(lambda: len(calls) >= 2)
        for _ in range(3):
            assert app.result(flow.dispatch({"text": "x"}), PATIENCE) == {}
        go.set()
        assert [app.result(each, PATIENCE) for each in run_ids] == [{}] * 6
    assert calls == [False] * 2 + [True] * 4


@pytest.mark.parametrize("is_code", [False, True])
def test_a_handler_with_large_results_is_not_called_while_they_pile_up(
    app, little_memory, calls, stalling, bystander, is_code
):
    say = app.step(lambda: calls.append("say") or {"text": LARGE}, name="say")

    async def code(run, state):
        return {"length": len((await run.step(say))["text"])}

    flow = app.workflow("w").as_code(code) if is_code else app.workflow("w").then(say)
    with Worker(app):
        app.result(flow.dispatch(), PATIENCE)
        with stalling(runtime_of(app).database, "commit", is_large) as reached:
            run_ids = app.dispatch_many(flow, [{}] * 10)
            assert reached.wait(PATIENCE)
            assert bystander()
            assert calls.count("say") <= 1 + 2
        for run_id in run_ids:
            app.result(run_id, PATIENCE)
    assert calls.count("say") == 11


def test_a_run_that_waits_for_room_still_meets_its_deadline(app, little_memory, calls, bystander):
    go = threading.Event()
    hold = app.step(lambda: calls.append("hold") or (go.wait(PATIENCE) and None), name="hold")
    app.dispatch_many(app.workflow("w").then(hold), [{"text": LARGE}] * 2)
    with Worker(app, lease_seconds=3600):
        eventually(lambda: calls.count("hold") == 2)
        late = app.workflow("late").must_complete_within(600).then(hold).dispatch({"text": LARGE})
        assert bystander()
        runtime_of(app).clock.advance(601)
        failure = eventually(lambda: app.workflow_status(late).failure)
        go.set()
    assert (failure.kind, calls.count("hold")) == ("deadline_exceeded", 2)


def test_the_large_values_of_an_async_handler_stay_off_the_event_loop(app, run):
    threads = {}

    class Text(BaseModel):
        text: str

        @field_validator("text")
        @classmethod
        def read(cls, text):
            threads.setdefault("read", threading.current_thread())
            return text

        @field_serializer("text")
        def written(self, text):
            threads["written"] = threading.current_thread()
            return text

    @app.step
    async def shout(state: Text):
        threads["loop"] = threading.current_thread()
        return Text(text=state.text.upper())

    assert run(app.workflow("w").then(shout), {"text": LARGE}).state == {"text": LARGE.upper()}
    assert threads["loop"] not in (threads["read"], threads["written"])


def test_large_results_are_not_stored_again_in_a_snapshot(app, url, run):
    @app.step
    def say(item):
        assert execute(url, "SELECT count(*) FROM reins_stream_snapshots") == [(0,)]
        return LARGE

    flow = app.workflow("w").for_each("items", say, "texts", concurrency=1, max_attempts=1)
    assert run(flow, {"items": [1, 2, 3]}).state["texts"] == [LARGE] * 3


def test_a_value_is_judged_large_from_a_sample():
    cycle = []
    cycle.append(cycle)
    large = [LARGE, {"a": {"b": [LARGE]}}, [0] * 100_000, [{"text": "x" * 1000}] * 2000]
    assert all(map(seems_large, large))
    assert not any(map(seems_large, [None, {"a": "x" * 1000}, [0] * 1000, cycle, object()]))


@pytest.mark.parametrize("own_backlog", [0, 3], ids=["in line", "in the queue"])
def test_a_run_that_has_all_the_memory_gives_way_to_another_tenant(app, monkeypatch, own_backlog):
    monkeypatch.setattr(backpressure, "LARGE_BYTES", 100)
    monkeypatch.setattr(backpressure, "_limit_for", lambda settings: 100)
    monkeypatch.setattr("reins.workers.engine.slots._MAX_STREAK_SECONDS", 3600)
    served, state, steps = [], {"text": "x" * 1000}, 50
    looks, take = [], Claims.take
    monkeypatch.setattr(Claims, "take", lambda *args: looks.append(c := take(*args)) or c)

    def let_the_worker_look():
        seen = len(looks)
        eventually(lambda: len(looks) > seen + 1, PATIENCE)

    @app.step
    def work(ctx, state):
        served.append(state["whose"])
        if len(served) == 1:
            for whose in ["large"] * own_backlog + ["small"]:
                if whose == "small" and own_backlog:
                    let_the_worker_look()
                short.dispatch(state | {"whose": whose}, tenant=whose)
            let_the_worker_look()

    short, long = app.workflow("short").then(work), app.workflow("long")
    for _ in range(steps):
        long = long.then(work)
    long.dispatch(state | {"whose": "large"}, tenant="large")
    Worker(app, concurrency=2).run_until_idle()

    assert served.index("small") < steps / 2


def test_runs_that_are_replayed_in_every_turn_still_get_on(app, monkeypatch):
    monkeypatch.setattr("reins.workers.code.driver._MOST_EVENTS_OF_A_SHORT_REPLAY", 0)
    monkeypatch.setattr("reins.workers.engine.run_cache._MAX_CACHED_RUNS", 0)
    each = app.step(lambda item: item, name="each")

    @app.workflow("w").as_code
    async def flow(run, state):
        await run.for_each(range(3), each)

    for tenant in "abcdef":
        flow.dispatch(tenant=tenant)
    Worker(app, concurrency=1).run_until_idle()
    assert app.count_workflows(status="completed") == 6


def test_a_run_that_loses_its_slot_to_a_replay_has_it_kept_next_time(app, calls, monkeypatch):
    monkeypatch.setattr("reins.workers.code.driver._MOST_EVENTS_OF_A_SHORT_REPLAY", 0)
    monkeypatch.setattr("reins.workers.engine.run_cache._MAX_CACHED_RUNS", 0)
    late = app.step(lambda: calls.append("late"), name="late")

    @app.workflow("replayed").as_code
    async def replayed(run, state):
        time.sleep(0.02)  # noqa: ASYNC251 (it stands for a long replay)
        await run.step(late)

    @app.step
    def plain():
        calls.append("plain")
        time.sleep(0 if "late" in calls else 0.2)

    replayed.dispatch(tenant="a", priority=5)
    app.dispatch_many(app.workflow("plain").then(plain), [{}] * 20, tenant="b")
    Worker(app, concurrency=1).run_until_idle()
    assert calls.index("late") < 10
