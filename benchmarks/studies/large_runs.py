"""What one run's size costs the others: large values, long histories and wide fan-outs."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from ..bystander import bystander, worst
from ..study import Figure, Ratio, Study
from ..task import Metrics, require

if TYPE_CHECKING:
    from ..engines.reins import ReinsEngine

LARGE_BYTES = 15_000_000
CONCURRENCY = 32
TENANT = "large"
"""The load has a tenant of its own, or the bystander would be timed at the back of its queue."""

Workflows = dict[str, Any]


def define(app: Any) -> Workflows:
    @app.step
    def produce():
        return {"text": "x" * LARGE_BYTES}

    @app.step
    def measure(state):
        return {"length": len(state["text"]), "_drop": ["text"]}

    @app.step
    def echo(item):
        return item

    child = app.workflow("child").wait_for_signal("go")

    @app.workflow("long").as_code
    async def long(run, state):
        for _ in range(state["steps"]):
            await run.sleep(0)
        await run.wait_for_signal("go")
        return {"last": await run.step(echo, state["steps"])}

    return {
        "results": app.workflow("results").then(produce),
        "inputs": app.workflow("inputs").then(measure),
        "items": app.workflow("items").for_each("items", echo, "echoes"),
        "parent": app.workflow("parent")
        .start_workflows("items", child, "ids")
        .wait_for_workflows("ids", "finals"),
        "long": long,
    }


def _reach(engine: "ReinsEngine", name: str, status: str, count: int) -> Callable[[], bool]:
    return lambda: len([*engine.app.list_workflows(name=name, status=status)]) == count


def _beside_many(name: str, state: dict[str, Any], engine: "ReinsEngine", runs: int) -> Metrics:
    """They are dispatched to a paused queue, so that the worker gets them all at once."""
    app, workflow = engine.app, define(engine.app)[name]
    with bystander(engine, define, CONCURRENCY) as timed:
        app.pause_queue(TENANT)
        for _ in range(runs):
            workflow.dispatch(state, queue=TENANT, tenant=TENANT)
        app.resume_queue(TENANT)
        return timed.beside(until=_reach(engine, name, "completed", runs))


def large_inputs(engine: "ReinsEngine", runs: int) -> Metrics:
    return _beside_many("inputs", {"text": "x" * LARGE_BYTES}, engine, runs)


def many_items(engine: "ReinsEngine", items: int) -> Metrics:
    return _beside_many("items", {"items": [*range(items)]}, engine, 1)


def replay(engine: "ReinsEngine", steps: int) -> Metrics:
    run_id = define(engine.app)["long"].dispatch({"steps": steps}, tenant=TENANT)
    engine.work_until_idle()
    with bystander(engine, define, CONCURRENCY) as timed:
        engine.app.signal(run_id, "go")
        metrics = timed.beside(until=_reach(engine, "long", "completed", 1))
    require(engine.result(run_id, 0)["last"], steps)
    return metrics


def children(engine: "ReinsEngine", count: int) -> Metrics:
    app, parent = engine.app, define(engine.app)["parent"]
    with bystander(engine, define, CONCURRENCY) as timed:
        run_id = parent.dispatch({"items": [*range(count)]}, tenant=TENANT)
        metrics = timed.beside(until=_reach(engine, "parent", "waiting_for_workflows", 1))
        app.cancel(run_id)
        waiting = partial(app.list_workflows, name="child", status="waiting_for_signal", limit=1)
        return metrics | {"cancelling_ms": timed.beside(lambda: not [*waiting()])["worst_ms"]}


def _of_values(name: str, measure: Callable[..., Metrics], title: str) -> Study:
    return Study(name, measure, 30, [worst(title), Figure(f"{title}: worker's MiB", "peak_mib")])


STUDIES = [
    _of_values("large-results", partial(_beside_many, "results", {}), "{size:,} results of 15 MB"),
    _of_values("large-inputs", large_inputs, "{size:,} inputs of 15 MB"),
    Study("beside-replay", replay, 50_000, [worst("Replay of {size:,} steps")]),
    Study("beside-items", many_items, 100_000, [worst("for_each of {size:,} items")]),
    Study(
        "beside-children",
        children,
        10_000,
        [
            worst("Starting {size:,} children"),
            Ratio(
                "Cancelling {size:,} children: bystander alone, worst beside, ms",
                "alone_ms",
                "cancelling_ms",
            ),
        ],
    ),
]
