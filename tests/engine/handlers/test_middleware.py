"""Middleware wraps each handler call, where that call runs, and sees how it ends."""

import asyncio
import contextlib
import functools
import sys
import threading
from contextvars import ContextVar

import pytest

from reins import DefinitionError, NonRetryableError, Reins, RetryLater, Worker, current_context
from reins.testing import Sandbox
from support.waiting import eventually

KINDS = ["sync", "async"]
HANDLER_KINDS = [*KINDS, "hidden"]
label = ContextVar("label", default=None)


@pytest.fixture
def url(sqlite_url):
    """Nothing here is stored."""
    return sqlite_url


class Empty(Exception):
    """It is false, as an error that is also a collection can be."""

    def __len__(self):
        return 0


def as_middleware(kind, generator):
    if kind == "sync":
        return generator

    @functools.wraps(generator)
    async def asynchronous(ctx):
        await asyncio.sleep(0)
        with contextlib.contextmanager(generator)(ctx):
            yield
        await asyncio.sleep(0)

    return asynchronous


def hiding(function):
    return lambda: function()  # noqa: PLW0108 (it is no coroutine function)


def as_handler(kind, function):
    async def asynchronous():
        await asyncio.sleep(0)
        return function()

    return {"sync": function, "async": asynchronous, "hidden": hiding(asynchronous)}[kind]


def flow_of(app, kind, function, **options):
    app.step(as_handler(kind, function), name="work", **options)
    return app.workflow("flow").then("work")


@pytest.mark.parametrize("handler", HANDLER_KINDS)
@pytest.mark.parametrize("inner", KINDS)
@pytest.mark.parametrize("outer", KINDS)
def test_the_first_is_outermost_and_all_share_the_calls_thread_and_variables(
    app, run, calls, outer, inner, handler
):
    places = set()

    def layer(name, ctx):
        calls.append(f"{name} sees {label.get()}")
        token = label.set(name)
        places.add((threading.get_ident(), ctx is current_context()))
        yield
        places.add((threading.get_ident(), ctx.step == "work"))
        label.reset(token)
        calls.append(f"{name} ends")

    def work():
        calls.append(f"work sees {label.get()}")
        if handler != "hidden":
            places.add((threading.get_ident(), True))
        return {"has_loop": asyncio._get_running_loop() is not None}

    app.middleware(as_middleware(outer, functools.partial(layer, "a")))
    app.middleware(as_middleware(inner, functools.partial(layer, "b")))

    assert run(flow_of(app, handler, work)).state == {"has_loop": handler != "sync"}
    assert calls == ["a sees None", "b sees a", "work sees b", "b ends", "a ends"]
    assert [is_right for _, is_right in places] == [True]


@pytest.mark.parametrize("handler", HANDLER_KINDS)
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("error", [Empty(), SystemExit(3)], ids=repr)
def test_it_sees_each_attempts_exception_and_cannot_swallow_it(
    app, run, calls, kind, handler, error
):
    def swallow(ctx):
        try:
            yield
        except BaseException as seen:  # noqa: BLE001
            calls.append((ctx.attempt, type(seen)))

    def work():
        raise error.with_traceback(None)

    app.middleware(as_middleware(kind, swallow))
    failure = run(flow_of(app, handler, work, max_attempts=2, backoff=[0])).failure

    assert calls == [(1, type(error)), (2, type(error))]
    assert failure.error_type == type(error).__name__
    assert "in work" in failure.traceback
    assert "layers.py" not in failure.traceback


def test_a_handlers_stop_iteration_is_not_taken_for_the_middlewares_end(app, run):
    app.middleware(lambda ctx: (yield))
    status = run(flow_of(app, "sync", lambda: next(iter(())), max_attempts=1))
    assert status.failure.error_type == "StopIteration"


@pytest.mark.parametrize("handler", KINDS)
@pytest.mark.parametrize("kind", KINDS)
def test_what_it_raises_counts_as_the_handlers(app, run, calls, kind, handler):
    def steer(ctx):
        calls.append(ctx.attempt)
        if len(calls) == 1:
            raise RetryLater(0)
        yield
        raise (ValueError if ctx.attempt == 1 else NonRetryableError)("the commit failed")

    app.middleware(as_middleware(kind, steer))
    status = run(flow_of(app, handler, lambda: calls.append("work"), backoff=[0]))

    assert calls == [1, 1, "work", 2, "work"]
    assert status.failure.message == "the commit failed"


@pytest.mark.parametrize("handler", KINDS)
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("yields", "fault"), [(0, "without yielding"), (2, "a second time")])
def test_one_that_does_not_yield_exactly_once_fails_the_step_at_once(
    app, run, calls, kind, handler, yields, fault
):
    def miscount(ctx):
        yield from range(yields)

    async def miscount_async(ctx):
        for _ in range(yields):
            yield

    app.middleware(miscount if kind == "sync" else miscount_async)
    status = run(flow_of(app, handler, lambda: calls.append("work")))

    assert calls == ["work"] * (yields > 0)
    assert status.status == "failed"
    assert all(part in status.failure.message for part in ("'miscount", fault, "exactly once"))


@pytest.mark.parametrize("handler", ["async", "hidden"])
def test_it_unwinds_when_the_handler_times_out(app, calls, handler):
    @app.middleware
    async def watch(ctx):
        try:
            yield
        except asyncio.CancelledError:
            await asyncio.sleep(0)
            calls.append("unwound")
            raise

    async def wait():
        await asyncio.Event().wait()

    app.step(wait if handler == "async" else hiding(wait), name="wait", timeout=0.2)
    app.workflow("flow").then("wait", max_attempts=1).dispatch()
    with Worker(app):
        eventually(lambda: calls)


def test_it_wraps_items_compensations_steps_of_code_and_stand_ins(offline, calls):
    app = offline

    @app.middleware
    def meter(ctx):
        with ctx.spend(up_to=5) as hold:
            calls.append((ctx.step, ctx.original_key is not None))
            hold.settle(2)
        yield

    double = app.step(lambda item: 2 * item, name="double")
    book, undo = (app.step(lambda: None, name=name) for name in ("book", "undo"))
    leave = app.step(lambda: None, name="leave", max_attempts=1)
    saga = app.workflow("saga").then(book, compensate=undo)
    saga = saga.for_each("items", double, result_key="twice").then(leave)

    @app.workflow("code").as_code
    async def code(run, state):
        return {"four": await run.step(double, 2)}

    with Sandbox(app) as sandbox:
        sandbox.replace(leave, lambda: sys.exit(1))
        assert sandbox.result(run_id := code.dispatch()) == {"four": 4}
        assert app.workflow_status(run_id).budget["cost_units"] == 3
        saga.dispatch({"items": [1, 2]})
        sandbox.run_until_idle()

    assert [step for step, _ in calls[:-1]] == ["double", "book", "double", "double", "leave"]
    assert calls[-1][1]


def takes_nothing():
    yield


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda ctx: None, "generator function that yields exactly once"),
        (None, "generator function"),
        (contextlib.contextmanager(lambda ctx: (yield)), "Leave out a decorator"),
        (takes_nothing, "one argument, ctx"),
    ],
)
def test_anything_else_is_refused_at_once(function, cause):
    with pytest.raises(DefinitionError, match=f"@app.middleware.*{cause}"):
        Reins("sqlite:///unused.db").middleware(function)
