"""The medians, and the median ratios of Reins to the best peer and to the commit floor."""

from dataclasses import dataclass
from statistics import median

from .rounds import Heat, Plan

MISSING = "-"
LEGEND = """\
Figures are medians over the rounds; ratios are taken within a round, then their median.
Lead: how many times better Reins is than the peer with the best median (below 1, it is worse).
Floor: one bare insert and commit. Floors: Reins's time per step, item or call, over that."""


@dataclass(frozen=True)
class Row:
    title: str
    workload: str
    metric: str
    higher_is_better: bool = False
    is_timing: bool = True


ROWS = (
    Row("{size:,} runs of 10 steps, steps/s", "throughput", "steps_per_second", True),
    Row("{size:,} runs on SQLite, steps/s", "throughput-sqlite", "steps_per_second", True),
    Row("Chain of {size:,}, ms a step", "chain", "ms_each"),
    Row("Fan-out of {size:,}, s", "fanout", "seconds"),
    Row("Dispatch to result, p50 ms", "latency", "ms_each"),
    Row("Signal to result, p50 ms", "signal", "ms_each"),
    Row("Keyed dispatches/s", "dispatch", "per_second", True),
    Row("Database bytes a step", "throughput", "bytes_per_step", is_timing=False),
    Row("Idle worker, MiB", "idle", "memory_mib", is_timing=False),
    Row("Idle worker, % of a core", "idle", "cpu_percent", is_timing=False),
)


def render(plan: Plan, heats: list[Heat]) -> str:
    """A Markdown table, aligned so that it also reads well on a terminal."""
    table = [["Workload", *plan.engines, "Best peer", "Lead", "Floor, ms", "Floors"]]
    for row in ROWS:
        if own := [heat for heat in heats if heat.workload == row.workload]:
            title = row.title.format(size=plan.sizes[row.workload])
            table.append([title, *_comparison(row, own, plan.engines), *_floor(row, own)])
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    table.insert(1, ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])])
    lines = [
        " | ".join([title.ljust(widths[0]), *map(str.rjust, cells, widths[1:])])
        for title, *cells in table
    ]
    return "".join(f"| {line} |\n" for line in lines) + f"\n{LEGEND}"


def _comparison(row: Row, heats: list[Heat], engines: list[str]) -> list[str]:
    figures = {engine: _figures(heats, engine, row.metric) for engine in engines}
    medians = {engine: median(found.values()) for engine, found in figures.items() if found}
    cells = [_number(medians[engine]) if engine in medians else MISSING for engine in engines]
    peers = [engine for engine in medians if engine != "reins"]
    if not peers:
        return [*cells, MISSING, MISSING]
    best = (max if row.higher_is_better else min)(peers, key=medians.__getitem__)
    ours, theirs = figures.get("reins", {}), figures[best]
    above, below = (ours, theirs) if row.higher_is_better else (theirs, ours)
    return [*cells, best, _ratio(above, below)]


def _floor(row: Row, heats: list[Heat]) -> list[str]:
    if not row.is_timing:
        return [MISSING, MISSING]
    floors = {turn: heat.floor_ms for turn, heat in enumerate(heats)}
    return [_number(median(floors.values())), _ratio(_figures(heats, "reins", "ms_each"), floors)]


def _figures(heats: list[Heat], engine: str, metric: str) -> dict[int, float]:
    """By round, less the rounds in which the engine gave no such figure."""
    return {
        turn: heat.metrics[engine][metric]
        for turn, heat in enumerate(heats)
        if metric in heat.metrics.get(engine, {})
    }


def _ratio(above: dict[int, float], below: dict[int, float]) -> str:
    ratios = [above[turn] / below[turn] for turn in above if below.get(turn)]
    return f"{median(ratios):.2f}x" if ratios else MISSING


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
