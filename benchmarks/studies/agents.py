"""A pydantic-ai agent with an instant model: under Reins, under DBOS, and with no durability.

Each runs in this process, by turns, and a turn is one request and one call of a tool.
"""

import asyncio
import logging
import os
import time
import uuid
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

from ..databases import stored_event_bytes
from ..study import Figure, Ratio, Study, Tenfold
from ..task import Metrics, require

if TYPE_CHECKING:
    from ..engines.reins import ReinsEngine

_TURNS_OF_MANY = 5
_SAMPLES = 3
_PATIENCE_SECONDS = 600

RunAll = Callable[[int, int], list[int]]
"""Runs so many agents at once for so many turns, and gives the requests that each made."""


async def look_up(number: int) -> str:
    return uuid.uuid4().hex * 6


def _agent(tool: Callable[..., Any], *capabilities: Any) -> Callable[[int], Any]:
    os.environ["PYDANTIC_AI_NO_BANNER"] = "1"  # With its banner, it would look for updates.
    from pydantic_ai import Agent, ModelResponse, TextPart, Tool, ToolCallPart, UsageLimits
    from pydantic_ai.models.test import TestModel

    class InstantModel(TestModel):
        async def request(self, messages, *_):
            left = int(messages[0].parts[0].content) - len(messages) // 2
            part = ToolCallPart("look_up", {"number": left}) if left else TextPart("Done.")
            return ModelResponse([part], model_name="instant")

    tools = [Tool(tool, name="look_up")]
    agent = Agent(InstantModel(), name="agent", tools=tools, capabilities=capabilities)

    async def run(turns: int) -> int:
        result = await agent.run(str(turns), usage_limits=UsageLimits(request_limit=None))
        return result.usage.requests

    return run


@contextmanager
def _under_reins(engine: "ReinsEngine") -> Iterator[RunAll]:
    from reins import Worker
    from reins.integrations.pydantic_ai import ReinsDurability
    from reins.interfaces.cli.commands.worker import relax_garbage_collector

    relax_garbage_collector()  # As `reins worker` does. The others gain from it too.
    logging.getLogger("reins").setLevel(logging.ERROR)  # The model has no client to meter.
    agent = _agent(look_up, ReinsDurability(app := engine.app))

    @app.workflow("agent").max_cost_units(1).as_code
    async def workflow(run, state):
        return {"requests": await agent(state["turns"])}

    def run_all(count: int, turns: int) -> list[int]:
        ids = [workflow.dispatch({"turns": turns}) for _ in range(count)]
        return [app.result(run_id, _PATIENCE_SECONDS)["requests"] for run_id in ids]

    with Worker(app, concurrency=256):
        yield run_all


@contextmanager
def _under_dbos(url: str, runner: asyncio.Runner) -> Iterator[RunAll]:
    from dbos import DBOS
    from pydantic_ai.durable_exec.dbos import DBOSDurability

    settings = {
        "enable_otlp": False,
        "log_level": "ERROR",
        "db_engine_kwargs": {"pool_pre_ping": False},
    }
    DBOS(config={"name": "bench", "system_database_url": url, **settings})
    agent = _agent(DBOS.step()(look_up), DBOSDurability())

    @DBOS.workflow()
    async def workflow(turns):
        return await agent(turns)

    DBOS.launch()
    try:
        yield partial(_gathered, runner, workflow)
    finally:
        DBOS.destroy()


def _gathered(
    runner: asyncio.Runner, agent: Callable[..., Any], count: int, turns: int
) -> list[int]:
    async def run_all() -> list[int]:
        return await asyncio.gather(*(agent(turns) for _ in range(count)))

    return runner.run(run_all())


def _race(engine: "ReinsEngine", count: int, turns: int) -> Metrics:
    seconds, cpu_seconds = Counter[str](), Counter[str]()
    with (
        asyncio.Runner() as runner,
        _under_dbos(engine.trial.url, runner) as dbos,
        _under_reins(engine) as reins,
    ):
        ways = {"reins": reins, "dbos": dbos, "plain": partial(_gathered, runner, _agent(look_up))}
        for run_all in ways.values():
            run_all(20, _TURNS_OF_MANY)
        for name, run_all in [*ways.items()] * _SAMPLES:
            began, cpu = time.perf_counter(), time.process_time()
            require(run_all(count, turns), [turns + 1] * count)
            seconds[name] += time.perf_counter() - began
            cpu_seconds[name] += time.process_time() - cpu
    total = _SAMPLES * count * turns
    rates = {f"{name}_per_second": total / each for name, each in seconds.items()}
    return rates | {f"{name}_cpu_ms": each / total * 1000 for name, each in cpu_seconds.items()}


def one_agent(engine: "ReinsEngine", turns: int) -> Metrics:
    return _race(engine, 1, turns)


def many_agents(engine: "ReinsEngine", count: int) -> Metrics:
    return _race(engine, count, _TURNS_OF_MANY)


def stored(engine: "ReinsEngine", turns: int) -> Metrics:
    with _under_reins(engine) as run_all:
        require(run_all(1, turns), [turns + 1])
    return {"bytes": stored_event_bytes(engine.trial.url)}


def _rows(what: str) -> list[Figure | Ratio | Tenfold]:
    return [
        Ratio(f"{what}, under DBOS and Reins: turns/s", "dbos_per_second", "reins_per_second"),
        Ratio("The same: CPU ms a turn", "dbos_cpu_ms", "reins_cpu_ms"),
        Figure("The same, with no durability: turns/s", "plain_per_second"),
    ]


STUDIES = [
    Study("agent-turns", one_agent, 30, _rows("An agent of {size:,} turns")),
    Study("many-agents", many_agents, 200, _rows("{size:,} agents at once")),
    Study("agent-bytes", stored, 20, [Tenfold("An agent of {0:,}, {1:,} turns: bytes", "bytes")]),
]
