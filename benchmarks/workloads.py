"""What is measured. Every run that is waited for has its result checked."""

import os
import random
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from time import perf_counter
from typing import Any

import psutil

from . import fleets, growth
from .databases import postgres_bytes
from .engines.base import Engine, Kind
from .studies import all_studies
from .task import STATE, STEPS_PER_RUN, TOKEN, Metrics, require
from .worker import worker_process


def finish(engine: Engine, handle: Any, count: int, poll_seconds: float) -> None:
    require(engine.result(handle, poll_seconds), {**STATE, "count": count})


def run_seconds(engine: Engine, kind: Kind, size: int, poll_seconds: float = 0.01) -> float:
    began = perf_counter()
    finish(engine, engine.start(kind, size), size, poll_seconds)
    return perf_counter() - began


def warm_up(engine: Engine) -> None:
    engine.define("chain", STEPS_PER_RUN)
    for _ in range(5):
        run_seconds(engine, "chain", STEPS_PER_RUN)


def throughput(engine: Engine, runs: int) -> Metrics:
    url, steps = engine.trial.url, runs * STEPS_PER_RUN
    engine.define("chain", STEPS_PER_RUN)
    bytes_before = postgres_bytes(url) if url.startswith("postgres") else None
    began = perf_counter()
    for handle in engine.start_many("chain", STEPS_PER_RUN, runs):
        finish(engine, handle, STEPS_PER_RUN, poll_seconds=0.05)
    seconds = perf_counter() - began
    metrics = {"steps_per_second": steps / seconds, "ms_each": seconds / steps * 1000}
    if bytes_before is not None:
        metrics["bytes_per_step"] = (postgres_bytes(url) - bytes_before) / steps
    return metrics


def chain(engine: Engine, steps: int) -> Metrics:
    engine.define("chain", steps)
    return {"ms_each": run_seconds(engine, "chain", steps) / steps * 1000}


def fanout(engine: Engine, branches: int) -> Metrics:
    engine.define("fanout", branches)
    seconds = run_seconds(engine, "fanout", branches)
    return {"seconds": seconds, "ms_each": seconds / branches * 1000}


def latency(engine: Engine, samples: int) -> Metrics:
    engine.define("chain", 1)
    seconds = []
    for _ in range(samples):
        time.sleep(random.uniform(0.002, 0.007))  # Stay out of phase with the pollers.
        seconds.append(run_seconds(engine, "chain", 1, poll_seconds=0.001))
    return {"ms_each": statistics.median(seconds) * 1000}


def signal(engine: Engine, samples: int) -> Metrics:
    engine.define("signal", 1)
    seconds = []
    for _ in range(samples):
        handle = engine.start("signal", 1)
        time.sleep(random.uniform(0.03, 0.04))  # Let the run reach its wait.
        began = perf_counter()
        finish(engine, engine.signal(handle), 1, poll_seconds=0.001)
        seconds.append(perf_counter() - began)
    return {"ms_each": statistics.median(seconds) * 1000}


def dispatch(engine: Engine, runs: int) -> Metrics:
    engine.define("chain", 1)
    engine.start_many("chain", 1, 5)
    began = perf_counter()
    handles = engine.start_many("chain", 1, runs)
    seconds = perf_counter() - began
    require(len(handles), runs)
    return {"per_second": runs / seconds, "ms_each": seconds / runs * 1000}


def stream(engine: Engine, tokens: int) -> Metrics:
    """Eight handlers emit as fast as they can, and each has a reader in this process."""
    engine.define("stream", tokens)
    began = perf_counter()
    handles = engine.start_many("stream", tokens, 8)
    with ThreadPoolExecutor(len(handles)) as readers:
        for values in readers.map(lambda handle: [*engine.stream(handle)], handles):
            require(values, [TOKEN] * tokens)
    return {"per_second": len(handles) * tokens / (perf_counter() - began)}


def idle(engine: Engine, seconds: int) -> Metrics:
    engine.define("chain", 1)
    with worker_process(engine.trial) as pid:
        run_seconds(engine, "chain", 1)
        worker = psutil.Process(pid)
        cpu_percent = worker.cpu_percent(interval=seconds)
        return {"cpu_percent": cpu_percent, "memory_mib": worker.memory_info().rss / 2**20}


@dataclass(frozen=True)
class Workload:
    measure: Callable[[Any, int], Metrics]
    size: int
    needs_warm_worker: bool = True
    on_sqlite: bool = False
    is_remote: bool = False
    has_slow_flush: bool = False
    is_scaled: bool = True
    first_round_only: bool = False
    only_when_named: bool = False


_alone = partial(Workload, needs_warm_worker=False)

WORKLOADS = {
    "throughput": Workload(throughput, 1000),
    "throughput-sqlite": Workload(throughput, 1000, on_sqlite=True),
    "throughput-remote": Workload(throughput, 1000, is_remote=True),
    "chain": Workload(chain, 1000),
    "chain-10x": Workload(chain, 10_000),
    "fanout": Workload(fanout, 1000),
    "fanout-10x": Workload(fanout, 10_000),
    "latency": Workload(latency, 200),
    "latency-inline": Workload(latency, 200),
    "signal": Workload(signal, 100),
    "stream": Workload(stream, 2000),
    "dispatch": Workload(dispatch, 2000, needs_warm_worker=False),
    "many-dispatches": _alone(fleets.dispatches, 400, has_slow_flush=True),
    "many-requests": _alone(fleets.requests, 100, has_slow_flush=True),
    "many-workers": _alone(fleets.long_runs, 500, has_slow_flush=True),
    "idle": Workload(idle, 5, needs_warm_worker=False),
    "long-code": _alone(growth.long_code, 1000),
    "long-code-10x": _alone(growth.long_code, 10_000),
    "talk": _alone(growth.conversation, 200, first_round_only=True),
    "talk-10x": _alone(growth.conversation, 2000, first_round_only=True),
    "crowd": _alone(growth.crowd, 20_000),
    "crowd-10x": _alone(growth.crowd, 200_000),
    "marathon": _alone(growth.marathon, 100_000, first_round_only=True),
    "marathon-10x": _alone(growth.marathon, 1_000_000, first_round_only=True),
    "one-core": _alone(growth.cores, 1, is_scaled=False),
    "all-cores": _alone(growth.cores, os.cpu_count() or 1, is_scaled=False),
}
STUDIES = all_studies()
STUDIED = {
    name: _alone(
        study.measure,
        size,
        on_sqlite=study.on_sqlite,
        is_scaled=study.is_scaled,
        first_round_only=study.first_round_only,
        only_when_named=study.only_when_named,
    )
    for study in STUDIES
    for name, size in study.sizes.items()
}
WORKLOADS |= STUDIED
