"""Handlers that wait for room for a hold."""

import asyncio
import time
from typing import TYPE_CHECKING, Any

from support.waiting import eventually

from ..bystander import bystander, typical
from ..study import Figure, Ratio, Study, Tenfold
from ..task import Metrics, require
from ..worker import worker_process

if TYPE_CHECKING:
    from ..engines.reins import ReinsEngine

BUDGET = 1_000_000
SMALL_SECONDS = 0.02
PATIENCE_SECONDS = 600


def define(app: Any) -> dict[str, Any]:
    @app.step
    async def keep(ctx):
        async with ctx.spend(up_to=BUDGET * 6 // 10):
            await asyncio.Event().wait()

    @app.step
    def ask(ctx, state):
        asked_at = time.time()
        with ctx.spend(up_to=state["up_to"]) as hold:
            served_at = time.time()
            time.sleep(state.get("seconds", 0))
            hold.settle(0)
        return {"asked_at": asked_at, "served_at": served_at}

    @app.step
    def ask_for_item(ctx):
        with ctx.spend(up_to=BUDGET * 4 // 10) as hold:
            hold.settle(0)

    items = app.workflow("items").charge_to("acme").for_each("items", ask_for_item, "results")
    return {"items": items} | {
        name: app.workflow(name).charge_to("acme").then(handler)
        for name, handler in {"keep": keep, "ask": ask}.items()
    }


def _crowd(app: Any, handlers: int) -> list[str]:
    """The runs that wait behind one which keeps most of the budget."""
    app.set_shared_budget("acme", BUDGET)
    workflows = define(app)
    workflows["keep"].dispatch()
    eventually(lambda: app.shared_budget("acme").in_flight > BUDGET / 2, PATIENCE_SECONDS)
    waiting = [workflows["ask"].dispatch({"up_to": BUDGET * 6 // 10}) for _ in range(handlers)]
    for run_id in waiting[-8:]:
        eventually(lambda: _is_waiting(app, run_id), PATIENCE_SECONDS)  # noqa: B023
    return waiting


def _is_waiting(app: Any, run_id: str) -> bool:
    return "ctx.spend" in str(app.workflow_status(run_id).pending)


def beside_waiting(engine: "ReinsEngine", handlers: int) -> Metrics:
    with bystander(engine, define) as timed:
        waiting = _crowd(engine.app, handlers)
        metrics = timed.beside() | {"cpu_percent": timed.cpu_percent()}
        require(_is_waiting(engine.app, waiting[0]), True)
        return metrics


def serve_in_turn(engine: "ReinsEngine", handlers: int) -> Metrics:
    app = engine.app
    with worker_process(engine.trial, define):
        waiting = _crowd(app, handlers)
        began = time.perf_counter()
        app.set_shared_budget("acme", BUDGET * 3 // 2)  # Now one at a time fits beside it.
        for run_id in reversed(waiting):
            app.result(run_id, PATIENCE_SECONDS)
        return {"seconds": time.perf_counter() - began}


def serve_a_fan_out(engine: "ReinsEngine", items: int) -> Metrics:
    engine.app.set_shared_budget("acme", BUDGET)
    run_id, began = (
        define(engine.app)["items"].dispatch({"items": [0] * items}),
        time.perf_counter(),
    )
    engine.work_until_idle()
    require(len(engine.result(run_id, 0)["results"]), items)
    return {"seconds": time.perf_counter() - began}


def beside_many_lines(engine: "ReinsEngine", budgets: int) -> Metrics:
    """Each budget has a hold that is kept, and one that waits."""
    app, workflows = engine.app, define(engine.app)
    app.set_budget_template("user:*", BUDGET)
    with bystander(engine, define, concurrency=budgets + 8) as timed:
        for name in map("user:{}".format, range(budgets)):
            pair = app.dispatch_many(workflows["keep"], [{}, {}], charge_to=name)
        eventually(lambda: any(_is_waiting(app, run_id) for run_id in pair), PATIENCE_SECONDS)
        return timed.beside() | {"cpu_percent": timed.cpu_percent()}


def large_among_small(engine: "ReinsEngine", small: int) -> Metrics:
    app, ask = engine.app, define(engine.app)["ask"]
    app.set_shared_budget("acme", BUDGET)
    states = [{"up_to": BUDGET // 5, "seconds": SMALL_SECONDS}] * small
    states.insert(small // 10, {"up_to": BUDGET * 9 // 10})
    run_ids = [ask.dispatch(state) for state in states]
    with worker_process(engine.trial, define):
        results = [app.result(run_id, PATIENCE_SECONDS) for run_id in run_ids]
    large = results.pop(small // 10)
    later = [each for each in results if each["asked_at"] > large["asked_at"]]
    return {
        "later": len(later),
        "passed": sum(each["served_at"] < large["served_at"] for each in later),
    }


STUDIES = [
    Study(
        "beside-holds",
        beside_waiting,
        130,
        [typical("{size:,} handlers wait for a hold")],
        is_scaled=False,
    ),
    Study(
        "waiting-holds",
        beside_waiting,
        2000,
        [
            Figure("{size:,} holds wait: worker's share of a core, %", "cpu_percent"),
            typical("{size:,} holds wait"),
        ],
    ),
    Study(
        "holds-in-turn",
        serve_in_turn,
        200,
        [Tenfold("Serve a line of {0:,}, {1:,} holds: s", "seconds")],
    ),
    Study(
        "fan-out-holds",
        serve_a_fan_out,
        200,
        [Tenfold("for_each of {0:,}, {1:,} holds, two at a time: s", "seconds")],
    ),
    Study(
        "many-lines",
        beside_many_lines,
        1000,
        [
            Figure("Holds wait on {size:,} budgets: worker's share of a core, %", "cpu_percent"),
            typical("Holds wait on {size:,} budgets"),
        ],
        on_sqlite=True,
    ),
    Study(
        "large-hold",
        large_among_small,
        500,
        [Ratio("A large hold among {size:,} small: asked later, served sooner", "later", "passed")],
    ),
]
