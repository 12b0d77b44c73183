"""Reins's lead over the best peer, row by row, as a picture."""

from pathlib import Path

from matplotlib.figure import Figure

from .rounds import Heat, Plan
from .rows import CONTESTS, lead


def draw(plan: Plan, heats: list[Heat], path: Path) -> None:
    rows = [(row, *lead(row, heats)) for row in CONTESTS if row.workload != "idle"]
    rows = [(row, peer, times) for row, peer, times in rows if times]
    titles = [row.title.format(size=plan.sizes[row.workload]).split(", ")[0] for row, _, _ in rows]
    figure = Figure(figsize=(8, 0.4 * len(rows) + 1), layout="constrained")
    axes = figure.subplots()
    colours = ["#2a7f62" if times >= 1 else "#b5533c" for _, _, times in rows]
    axes.barh(titles, [times - 1 for _, _, times in rows], left=1, color=colours)
    for place, (_, peer, times) in enumerate(rows):
        axes.text(max(times, 1), place, f" {times:.1f}x {peer}", verticalalignment="center")
    axes.set_xscale("log")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.axvline(1, color="#555555", linewidth=1, linestyle=":")
    axes.set_xlabel("Times better than the best peer (1 is level)")
    axes.margins(x=0.22)
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110, metadata={"Software": None})
