"""Trees within trees, and which of them need meters.

A run draws on the meters of every tree that it is in. If a workflow with a tree limit starts
itself, that would cost each level more than the one before. But a tree cannot reach its limit while
an outer tree has one that is no higher: it is *covered*, and needs no meters. Before the outer
limit is raised, the runs beneath it join the meters of the trees that it covered.
"""

from collections.abc import Mapping

from .budget import TREE_LIMITS

ALWAYS_METERED = 3
"""The outermost trees cover none, so that raising their limits changes no other run."""

Cover = dict[str, int] | None
"""The lowest limits of the metered trees around a run, apart from the outermost."""


def for_child(trees: tuple[str, ...], cover: Cover) -> Cover:
    return {} if cover is None and len(trees) >= ALWAYS_METERED else cover


def placed(
    run_id: str, limits: Mapping[str, int], ancestors: tuple[str, ...], cover: Cover
) -> tuple[tuple[str, ...], Cover]:
    """The trees whose meters a run draws on, and the cover that it gives its children."""
    uncovered = {
        name: limits[name]
        for name in TREE_LIMITS
        if name in limits and not (cover and name in cover and cover[name] <= limits[name])
    }
    if not uncovered:
        return ancestors, cover
    return (*ancestors, run_id), None if cover is None else cover | uncovered


def has_limit(limits: Mapping[str, int]) -> bool:
    return not limits.keys().isdisjoint(TREE_LIMITS)
