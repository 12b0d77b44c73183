"""Many tenants: some out of money, some with far more work than others."""

import asyncio
import time
from typing import TYPE_CHECKING, Any

from reins.application.reins import runtime_of

from ..bystander import bystander, typical, worst
from ..study import Figure, Ratio, Study
from ..task import Metrics, require
from ..worker import worker_process

if TYPE_CHECKING:
    from ..engines.reins import ReinsEngine

DAY = 86_400
STARTS_BEFORE_THE_SMALL_TENANT = 20


def define(app: Any) -> Any:
    return app.workflow("spending").then(app.step(lambda: None, name="spend"))


def park(engine: "ReinsEngine", tenants: int) -> None:
    """Each tenant spends today's budget, and has one more run that waits for tomorrow's."""
    app = engine.app
    workflow = define(app)
    for name in map("user:{}".format, range(tenants)):
        app.set_shared_budget(name, 1, per="day")
        app.dispatch_many(workflow, [{}, {}], tenant=name, charge_to=name)
    engine.work_until_idle(32)
    require(len([*app.list_workflows(name="spending", status="running")]), tenants)


def beside_parked(engine: "ReinsEngine", tenants: int) -> Metrics:
    with bystander(engine, define) as timed:
        park(engine, tenants)
        engine.catch_up()
        return timed.beside() | {"cpu_percent": timed.cpu_percent()}


def beside_midnight(engine: "ReinsEngine", tenants: int) -> Metrics:
    app, clock = engine.app, runtime_of(engine.app).clock
    with bystander(engine, define) as timed:
        pass  # Only to time it alone: a worker on today's clock would start the runs.
    clock.advance(-DAY)
    park(engine, tenants)
    engine.catch_up()
    clock.advance(DAY)
    with worker_process(engine.trial, define):
        return timed.beside(
            until=lambda: not [*app.list_workflows(name="spending", status="running", limit=1)]
        )


def behind_a_large_tenant(engine: "ReinsEngine", size: int, *, is_fan_out: bool) -> Metrics:
    app, starts = engine.app, list[bool]()
    arrived_at = []

    @app.step
    async def work(ctx):
        starts.append(ctx.step == "small")
        if len(starts) == STARTS_BEFORE_THE_SMALL_TENANT:
            await app.aio.dispatch(small, tenant="small")
            arrived_at.append(len(starts))
        await asyncio.sleep(0.005)

    small = app.workflow("small").then(work, name="small")
    size += STARTS_BEFORE_THE_SMALL_TENANT
    if is_fan_out:
        fan_out = app.workflow("large").for_each("items", work, "results")
        fan_out.dispatch({"items": [0] * size}, tenant="large")
    else:
        app.dispatch_many(app.workflow("large").then(work), [{}] * size, tenant="large")
    engine.work_until_idle()
    require(len(starts), size + 1)
    return {"waiting": size - arrived_at[0], "ahead": max(starts.index(True) - arrived_at[0], 0)}


def among_due_timers(engine: "ReinsEngine", timers: int) -> Metrics:
    app, starts = engine.app, list[bool]()
    work = app.step(lambda state: starts.append(bool(state)), name="work")
    app.dispatch_many(app.workflow("sleeping").delay(DAY).then(work), [{}] * timers)
    runtime_of(app).clock.advance(DAY + 1)
    app.workflow("urgent").then(work).dispatch({"is_urgent": True}, priority=1)
    engine.work_until_idle(32)
    require(len(starts), timers + 1)
    return {"timers": timers, "place": starts.index(True) + 1}


def one_tenant_and_many(engine: "ReinsEngine", runs: int) -> Metrics:
    app, seconds = engine.app, {}
    work = app.step(lambda: None, name="work")
    workflow = app.workflow("thrice").then(work, name="a").then(work, name="b").then(work, name="c")
    for label, tenants in (("one", 1), ("many", max(runs // 5, 1))):
        for number in range(runs):
            workflow.dispatch(tenant=f"user:{number % tenants}")
        began = time.perf_counter()
        engine.work_until_idle(32)
        seconds[label] = time.perf_counter() - began
    require(len([*app.list_workflows(status="completed")]), 2 * runs)
    return seconds


def served_first(title: str) -> Ratio:
    return Ratio(f"{title}: its calls waiting, served before a small tenant", "waiting", "ahead")


STUDIES = [
    Study(
        "parked-tenants",
        beside_parked,
        5000,
        [
            typical("{size:,} tenants wait for tomorrow"),
            Figure("{size:,} tenants wait for tomorrow: idle worker, % of a core", "cpu_percent"),
        ],
    ),
    Study(
        "midnight",
        beside_midnight,
        5000,
        [typical("{size:,} tenants wake at once"), worst("{size:,} tenants wake at once")],
    ),
    Study(
        "behind-backlog",
        lambda engine, size: behind_a_large_tenant(engine, size, is_fan_out=False),
        3000,
        [served_first("A large tenant's backlog")],
    ),
    Study(
        "behind-fan-out",
        lambda engine, size: behind_a_large_tenant(engine, size, is_fan_out=True),
        3000,
        [served_first("A large tenant's fan-out")],
    ),
    Study(
        "due-timers",
        among_due_timers,
        10_000,
        [Ratio("Timers due, and the place of a run of higher priority", "timers", "place")],
    ),
    Study(
        "many-tenants",
        one_tenant_and_many,
        3000,
        [Ratio("{size:,} runs of 3 steps: one tenant, five runs a tenant, s", "one", "many")],
    ),
]
