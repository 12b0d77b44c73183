"""Retention: what clearing a backlog costs a bystander, and whether a steady load levels off."""

import statistics
import time
from typing import TYPE_CHECKING

import psutil

from ..bystander import bystander, typical, worst
from ..databases import analyse, database_bytes
from ..engines.reins import SHARED_BUDGET
from ..study import Figure, Ratio, Study
from ..task import STATE, Metrics, require
from ..worker import worker_process

if TYPE_CHECKING:
    from ..engines.reins import ReinsEngine

RUNS_PER_SECOND = 10
RETENTIONS_PER_SOAK = 20
SAMPLES = 100


def clearing(engine: "ReinsEngine", runs: int) -> Metrics:
    app = engine.app
    app.dispatch_many(app.workflow("old").then(engine.advance), [STATE] * runs)
    engine.work_until_idle(concurrency=128)
    ended, spent = time.monotonic(), app.usage(workflow="old")
    analyse(engine.trial.url)
    with bystander(engine) as timed:
        app.set_retention((began := time.monotonic()) - ended)
        metrics = timed.beside(lambda: not any(app.list_workflows(name="old", limit=1)))
    require(app.usage(workflow="old"), spent)
    return metrics | {"per_second": runs / (time.monotonic() - began)}


def soak(engine: "ReinsEngine", seconds: int) -> Metrics:
    app, step = engine.app, engine.advance
    steady = app.workflow("steady").max_tree_cost_units(9).then(step).then(step).then(step)
    app.set_retention(seconds / RETENTIONS_PER_SOAK)
    runs, sizes, memory = max(seconds * RUNS_PER_SECOND, SAMPLES), [], []
    with worker_process(engine.trial) as pid:
        worker, began = psutil.Process(pid), time.monotonic()
        for number in range(runs):
            time.sleep(max(began + number / RUNS_PER_SECOND - time.monotonic(), 0))
            own = {"tenant": f"tenant {number % 3}", "tags": {"number": str(number)}}
            last = steady.dispatch(
                STATE, idempotency_key=str(number), charge_to=SHARED_BUDGET, **own
            )
            if number % (runs // SAMPLES) == 0:
                sizes.append(database_bytes(engine.trial.url) / 2**20)
                memory.append(worker.memory_info().rss / 2**20)
        app.result(last, timeout=60)
    require(sum(row.cost_units for row in app.usage()), 3 * runs)
    return _halfway_and_end("database", sizes) | _halfway_and_end("worker", memory)


def _halfway_and_end(what: str, samples: list[float]) -> Metrics:
    half, tenth = len(samples) // 2, len(samples) // 10
    return {
        f"{what}_halfway_mib": statistics.median(samples[half - tenth : half]),
        f"{what}_end_mib": statistics.median(samples[-tenth:]),
    }


def _studies(suffix: str, store: str) -> list[Study]:
    title, on_sqlite = f"Clearing {{size:,}} old runs on {store}", bool(suffix)
    soaked = [
        Ratio(
            f"Soak of {{size:,}} s on {store}: {what} halfway, at the end, MiB",
            f"{what}_halfway_mib",
            f"{what}_end_mib",
        )
        for what in ("database", "worker")
    ]
    return [
        Study(
            f"clearing{suffix}",
            clearing,
            100_000,
            [typical(title), worst(title), Figure(f"{title}: runs a second", "per_second")],
            on_sqlite=on_sqlite,
            first_round_only=True,
            only_when_named=on_sqlite,
        ),
        Study(
            f"soak{suffix}",
            soak,
            20 * 60,
            [*soaked],
            on_sqlite=on_sqlite,
            first_round_only=True,
            only_when_named=True,
        ),
    ]


STUDIES = [*_studies("", "PostgreSQL"), *_studies("-sqlite", "SQLite")]
