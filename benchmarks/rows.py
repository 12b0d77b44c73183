"""The rows of the report, and their figures. Only figures of one round are ever divided."""

from dataclasses import dataclass
from statistics import median

from .engines import family
from .rounds import Heat

ByRound = dict[int, float]


@dataclass(frozen=True)
class Contest:
    """Reins against its peers."""

    title: str
    workload: str
    metric: str
    higher_is_better: bool = False
    is_timing: bool = True
    ours: str = "reins"


@dataclass(frozen=True)
class Pair:
    """Reins against itself: two workloads, or two ways to use it."""

    title: str
    workloads: tuple[str, str]
    metric: str
    engines: tuple[str, str] = ("reins", "reins")


CONTESTS = (
    Contest("{size:,} runs of 10 steps, steps/s", "throughput", "steps_per_second", True),
    Contest("The same on SQLite, steps/s", "throughput-sqlite", "steps_per_second", True),
    Contest("The same 2 ms away, steps/s", "throughput-remote", "steps_per_second", True),
    Contest("Chain of {size:,}, ms a step", "chain", "ms_each"),
    Contest("Fan-out of {size:,}, s", "fanout", "seconds"),
    Contest("Dispatch to result, p50 ms", "latency", "ms_each"),
    Contest("The same with the worker in the caller, p50 ms", "latency-inline", "ms_each"),
    Contest("Signal to result, p50 ms", "signal", "ms_each"),
    Contest("8 streams of {size:,}, chunks/s", "stream", "per_second", True),
    Contest("Keyed dispatches/s", "dispatch", "per_second", True),
    Contest("The same with dispatch_many", "dispatch", "per_second", True, ours="reins-bulk"),
    Contest("2 ms flush: 16 clients dispatch, runs/s", "many-dispatches", "per_second", True),
    Contest("2 ms flush: 16 clients wait for 3 steps, runs/s", "many-requests", "per_second", True),
    Contest("2 ms flush: 8 workers, steps/s", "many-workers", "per_second", True),
    Contest("Database bytes a step", "throughput", "bytes_per_step", is_timing=False),
    Contest("Idle worker, MiB", "idle", "memory_mib", is_timing=False),
    Contest("Idle worker, % of a core", "idle", "cpu_percent", is_timing=False),
)

_TWICE = ("throughput", "throughput")
_CROWDS = ("crowd", "crowd-10x")
_LONG_CODE = ("long-code", "long-code-10x")
PAIRS = (
    Pair("Builder, code: steps/s", _TWICE, "steps_per_second", ("reins", "reins-code")),
    Pair(
        "Plain, one shared budget: steps/s", _TWICE, "steps_per_second", ("reins", "reins-shared")
    ),
    Pair("Chain of {0:,}, {1:,}: ms a step", ("chain", "chain-10x"), "ms_each"),
    Pair("Fan-out of {0:,}, {1:,}: ms an item", ("fanout", "fanout-10x"), "ms_each"),
    Pair("Code of {0:,}, {1:,} steps: ms a step", _LONG_CODE, "ms_each"),
    Pair("Code of {0:,}, {1:,} steps: CPU s to resume", _LONG_CODE, "resume_seconds"),
    Pair("Talk of {0:,}, {1:,} turns: bytes a turn", ("talk", "talk-10x"), "bytes_each"),
    Pair("{0:,}, {1:,} runs stored: dispatch, ms", _CROWDS, "dispatch_ms"),
    Pair("{0:,}, {1:,} runs stored: claim and step, ms", _CROWDS, "claim_ms"),
    Pair("{0:,}, {1:,} runs stored: status, ms", _CROWDS, "status_ms"),
    Pair("{0:,}, {1:,} runs stored: list 50, ms", _CROWDS, "list_ms"),
    Pair("After {0:,}, {1:,} steps: worker MiB", ("marathon", "marathon-10x"), "memory_mib"),
    Pair("{0}, {1} processes: CPU-bound runs/s", ("one-core", "all-cores"), "per_second"),
)


def figures(heats: list[Heat], workload: str, engine: str, metric: str) -> ByRound:
    """Less the rounds in which the engine gave no such figure."""
    return {
        heat.turn: heat.metrics[engine][metric]
        for heat in heats
        if heat.workload == workload and metric in heat.metrics.get(engine, {})
    }


def ratio(above: ByRound, below: ByRound) -> float | None:
    ratios = [above[turn] / below[turn] for turn in above if below.get(turn)]
    return median(ratios) if ratios else None


def lead(row: Contest, heats: list[Heat]) -> tuple[str | None, float | None]:
    """The peer with the best median, and how many times better than it Reins is."""
    names = {name for heat in heats for name in heat.metrics if family(name) != "reins"}
    peers = {n: found for n in names if (found := figures(heats, row.workload, n, row.metric))}
    if not peers:
        return None, None
    best = (max if row.higher_is_better else min)(peers, key=lambda n: median(peers[n].values()))
    ours, theirs = figures(heats, row.workload, row.ours, row.metric), peers[best]
    return best, ratio(ours, theirs) if row.higher_is_better else ratio(theirs, ours)
