"""The app that made the saved runs. Its definitions are pinned by their hashes: never edit them."""

import asyncio
import threading
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from types import SimpleNamespace
from uuid import UUID
from zoneinfo import ZoneInfo

from reins import NonRetryableError, RetryLater, StepFailedError

KEY = "c2F2ZWQgcnVucywgYW5kIG5vIHNlY3JldCBhdCBhbGw="
DAY = 86400
VALUES = {
    "plain": [None, True, -7, 2**80, 0.1, "é\0", b"\xff", {"z": 1, "a": {2: set()}}, {1, "x"}],
    "tagged": [Decimal("-0.00"), UUID(int=7), date(2020, 2, 29), timedelta(1, 2, 3)],
    "times": [
        time(1, 2, 3, tzinfo=UTC),
        datetime(2020, 1, 2, 3, 4),
        datetime(2020, 10, 25, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Paris")),
    ],
}


@dataclass
class Payment:
    amount: int


def define(app, *, is_repaired):
    """Until it is repaired, `fragile` fails, `busy` puts itself off, and `slow` hangs."""
    made = SimpleNamespace(calls=[], is_hanging=threading.Event(), let_go=threading.Event())
    _add_handlers(app, made, is_repaired)
    made.workflows = {workflow.name: workflow for workflow in (*_lists(app), *_functions(app))}
    return made


def _add_handlers(app, made, is_repaired):  # noqa: C901 (it is a list of small functions)
    def step(function, **options):
        def handler(ctx, state=None, item=None):
            made.calls.append((ctx.run_id, function.__name__, item))
            return function(ctx, state, item)

        app.step(handler, name=function.__name__, **options)

    def note(ctx, state, item):
        return {"notes": [*state.get("notes", []), f"a note from {ctx.step}"], "done": True}

    def double(ctx, state, item):
        with ctx.spend(up_to=3) as hold:
            hold.settle(1)
        return 2 * item

    def fragile(ctx, state, item):
        if not is_repaired:
            raise OSError("It is not repaired yet.")
        return {"repaired": True}

    def busy(ctx, state, item):
        if not is_repaired:
            raise RetryLater(DAY)

    def slow(ctx, state, item):
        with ctx.spend(up_to=5) as hold:
            if item == 2 and not is_repaired:
                made.is_hanging.set()
                made.let_go.wait()
            hold.settle(1)
        return 2 * item

    def hopeless(ctx, state, item):
        raise NonRetryableError("It never works.")

    def overrun(ctx, state, item):
        with ctx.spend(up_to=1) as hold:
            app.cancel(ctx.run_id)
            hold.settle(2)

    def undo(ctx, state, item):
        pass

    def rationed(ctx, state, item):
        return item

    for function in (note, double, busy, slow, hopeless, overrun, undo):
        step(function)
    step(fragile, max_attempts=2, backoff=[DAY], timeout=DAY)
    step(rationed, cost_units=2, concurrency_group="api", concurrency_limit=2, rate_limit=(1, DAY))


def _lists(app):
    child = app.workflow("child").wait_for_signal("go").then("note")
    leaf = app.workflow("leaf").then("note")
    yield child
    yield (
        app.workflow("everything")
        .version("v1")
        .max_transitions(50)
        .max_for_each_items(5)
        .max_state_bytes(10_000)
        .max_cost_units(100)
        .max_started_workflows(9)
        .max_tree_cost_units(200)
        .max_tree_workflows(9)
        .must_complete_within(365 * 90 * DAY)
        .charge_to("tenant")
        .with_priority(3)
        .then("note", name="first", cost_units=2, compensate="undo")
        .repeat_until("first", "done", max_iterations=2)
        .for_each("numbers", "double", "doubled", mode="best_effort", failures_key="failures")
        .parallel("note", "undo")
        .wait_for_signal("paid", "payment", model=Payment)
        .wait_for_signals(["a", "b"], result_key="heard")
        .wait_for_decision(timeout=365 * 80 * DAY, on_timeout="first")
        .delay(0)
        .start_workflows("numbers", leaf)
        .wait_for_workflows(select=["item"])
        .start_agents("numbers", leaf)
        .wait_for_agents(mode="quorum", quorum=2)
        .run_workflow(leaf, "outcome")
    )
    yield app.workflow("simple").then("note")
    yield app.workflow("elsewhere").on_queue("held").then("note")
    yield app.workflow("timer").then("note").delay(DAY).then("note")
    yield app.workflow("retrying").then("note").then("fragile")
    yield app.workflow("failing").then("note").then("fragile", max_attempts=1)
    yield app.workflow("deferring").then("busy")
    yield app.workflow("thrifty").max_cost_units(1).then("note").then("note")
    yield (
        app.workflow("saga").then("note", compensate="undo").wait_for_signal("go").then("hopeless")
    )
    yield app.workflow("family").start_workflows("numbers", child).wait_for_workflows()
    yield app.workflow("fan").charge_to("tenant").for_each("numbers", "slow", "out", concurrency=1)
    yield app.workflow("overrun").then("overrun", compensate="undo")
    yield app.workflow("narrow").max_state_bytes(50).wait_for_signal("go")
    yield app.workflow("grouped").for_each("numbers", "rationed", "out")


def _functions(app):
    @app.workflow("agent").version("v1").max_cost_units(40).as_code
    async def agent(run, state):
        doubled, _ = await asyncio.gather(run.for_each(state["numbers"], "double"), run.sleep(0))
        try:
            await run.step("hopeless")
        except StepFailedError:
            run.set_state(caught=True)
        chance, began = [run.random(), run.uuid()], run.now()
        run.set_state(before=[chance, began])
        go = await asyncio.wait_for(run.wait_for_signal("go"), 365 * 80 * DAY)
        ids = await run.start_workflows([1], "simple")
        children = await run.wait_for_workflows(ids, select=["item"])
        return {"doubled": doubled, "go": go, "children": children, "after": [chance, began]}

    @app.workflow("patched").as_code
    async def patched(run, state):
        is_new = run.patched("second-note")
        try:
            await run.wait_for_signal("go")
        finally:
            await run.step("undo")
        return {"is_new": is_new}

    return agent, patched
