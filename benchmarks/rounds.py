"""Engines take turns within each round, because a machine's speed drifts from minute to minute."""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace

from support.databases import scratch_database, slow_the_flush

from .client import measure_in_fresh_process
from .databases import commit_floor_ms, scratch_sqlite
from .engines import WORKLOADS_BY_ENGINE, family
from .slow_link import slow_link
from .task import Metrics
from .temporal_server import scratch_temporal
from .trial import tuned
from .workloads import STUDIED, WORKLOADS


@dataclass(frozen=True)
class Plan:
    postgres_url: str
    engines: list[str]
    sizes: dict[str, int]
    rounds: int
    reins_concurrency: int | None


@dataclass
class Heat:
    """One workload in one round. Only figures from the same heat are divided by each other."""

    workload: str
    turn: int
    floor_ms: float
    metrics: dict[str, Metrics] = field(default_factory=dict)
    failed: list[str] = field(default_factory=list)


def run_rounds(plan: Plan) -> list[Heat]:
    return [
        _run_heat(plan, name, turn)
        for turn in range(plan.rounds)
        for name in plan.sizes
        if not (turn and WORKLOADS[name].first_round_only)
    ]


def _run_heat(plan: Plan, workload: str, turn: int) -> Heat:
    with _scratch_store(plan, workload) as url:
        heat = Heat(workload, turn, commit_floor_ms(url))
    engines = [engine for engine in plan.engines if _takes_part(engine, workload)]
    for place in range(len(engines)):
        engine = engines[(place + turn) % len(engines)]  # No engine always goes first.
        try:
            heat.metrics[engine] = metrics = _run_trial(plan, workload, engine)
            outcome = "  ".join(f"{name}={value:.3f}" for name, value in metrics.items())
        except subprocess.SubprocessError as error:
            heat.failed.append(engine)
            outcome = f"FAILED ({type(error).__name__})"
        print(f"{turn + 1}/{plan.rounds} {workload:<20} {engine:<15}{outcome}", file=sys.stderr)
    return heat


def _takes_part(engine: str, workload: str) -> bool:
    return engine == "reins" if workload in STUDIED else workload in WORKLOADS_BY_ENGINE[engine]


def _run_trial(plan: Plan, workload: str, engine: str) -> Metrics:
    store = scratch_temporal() if family(engine) == "temporal" else _scratch_store(plan, workload)
    with store as url:
        trial = tuned(engine, workload, plan.sizes[workload], url)
        if family(engine) == "reins" and plan.reins_concurrency:
            trial = replace(trial, concurrency=plan.reins_concurrency)
        return measure_in_fresh_process(trial)


@contextmanager
def _scratch_store(plan: Plan, name: str) -> Iterator[str]:
    workload = WORKLOADS[name]
    with ExitStack() as stack:
        store = scratch_sqlite() if workload.on_sqlite else scratch_database(plan.postgres_url)
        url = stack.enter_context(store)
        if workload.has_slow_flush:
            slow_the_flush(url)
        yield stack.enter_context(slow_link(url)) if workload.is_remote else url
