"""The figures as Markdown tables, aligned so that they also read well on a terminal."""

from collections.abc import Iterator
from statistics import median

from .engines import family
from .rounds import Heat, Plan
from .rows import CONTESTS, PAIRS, ByRound, Contest, Pair, figures, lead, ratio
from .study import Figure, Ratio, Study, Tenfold
from .workloads import STUDIES

MISSING = "-"
LEGEND = """\
Figures are medians over the rounds; ratios are taken within a round, then their median.
Lead: how many times better Reins is than the peer with the best median (below 1, it is worse).
Floor: one bare insert and commit. Floors: Reins's time per step, item or call, over that."""


def render(plan: Plan, heats: list[Heat]) -> str:
    peers = [engine for engine in plan.engines if family(engine) != "reins"]
    contests = [_contest(row, plan, heats, peers) for row in CONTESTS if row.workload in plan.sizes]
    pairs = [_pair(row, plan, heats) for row in PAIRS if plan.sizes.keys() >= {*row.workloads}]
    pairs += [row for study in STUDIES for row in _study(study, plan, heats)]
    parts = (
        _table(["Workload", "reins", *peers, "Best peer", "Lead", "Floor, ms", "Floors"], contests),
        _table(["Reins, first and second", "First", "Second", "Second / first"], pairs),
        LEGEND,
    )
    return "\n".join(filter(None, parts))


def _contest(row: Contest, plan: Plan, heats: list[Heat], peers: list[str]) -> list[str]:
    cells = [_median(figures(heats, row.workload, name, row.metric)) for name in (row.ours, *peers)]
    floors = {h.turn: h.floor_ms for h in heats if h.workload == row.workload and row.is_timing}
    best, times = lead(row, heats)
    over_floor = ratio(figures(heats, row.workload, row.ours, "ms_each"), floors)
    title = row.title.format(size=plan.sizes[row.workload])
    return [title, *cells, best or MISSING, _times(times), _median(floors), _times(over_floor)]


def _pair(row: Pair, plan: Plan, heats: list[Heat]) -> list[str]:
    sides = zip(row.workloads, row.engines, strict=True)
    first, second = (figures(heats, workload, engine, row.metric) for workload, engine in sides)
    title = row.title.format(*(plan.sizes[workload] for workload in row.workloads))
    return _compared(title, first, second)


def _study(study: Study, plan: Plan, heats: list[Heat]) -> Iterator[list[str]]:
    if study.name not in plan.sizes:
        return
    size, tenfold = plan.sizes[study.name], f"{study.name}-10x"
    for row in study.rows:
        match row:
            case Figure(title, metric):
                found = figures(heats, study.name, "reins", metric)
                yield [title.format(size=size), _median(found), MISSING, MISSING]
            case Ratio(title, below, above):
                first, second = (figures(heats, study.name, "reins", m) for m in (below, above))
                yield _compared(title.format(size=size), first, second)
            case Tenfold(title, metric) if tenfold in plan.sizes:
                yield _pair(Pair(title, (study.name, tenfold), metric), plan, heats)


def _compared(title: str, first: ByRound, second: ByRound) -> list[str]:
    return [title, _median(first), _median(second), _times(ratio(second, first))]


def _table(heading: list[str], rows: list[list[str]]) -> str:
    if not rows:
        return ""
    widths = [max(map(len, column)) for column in zip(heading, *rows, strict=True)]
    rule = ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])]
    lines = [
        " | ".join([title.ljust(widths[0]), *map(str.rjust, cells, widths[1:])])
        for title, *cells in (heading, rule, *rows)
    ]
    return "".join(f"| {line} |\n" for line in lines)


def _times(value: float | None) -> str:
    return MISSING if value is None else f"{value:.2f}x"


def _median(found: ByRound) -> str:
    if not found:
        return MISSING
    value = median(found.values())
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
