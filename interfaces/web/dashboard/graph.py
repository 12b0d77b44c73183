"""A run's steps as a graph: a column of nodes, with jumps and loops as arcs beside it.

A workflow written as code has no list of steps, so it shows those that it has asked for.
"""

from collections import Counter
from itertools import pairwise
from typing import NamedTuple

from ....domain.budgets.units import CostUnit
from ....domain.definitions.steps import AnyStep
from ....domain.definitions.steps.children import Starter
from ....domain.definitions.steps.flow import Delay, RepeatUntil
from ....domain.definitions.steps.handlers import Parallel, Undo
from ....domain.run.aggregate import Run
from ....domain.run.step_run import StepRun
from ....domain.status import Status
from ....domain.values.state import END
from . import formatting
from .attempt_spans import Entry

_MAX_NODES = 24
_WIDTH, _HEIGHT, _PITCH = 236, 48, 68


class Node(NamedTuple):
    name: str
    caption: str
    tone: str
    """`ahead`, `done`, or the run's status if it is here."""
    passes: int
    top: int


class Edge(NamedTuple):
    path: str
    times: int


class Graph(NamedTuple):
    nodes: list[Node]
    edges: list[Edge]
    before: int
    after: int
    """How many steps are left out, on either side of those around the run's position."""

    @property
    def height(self) -> int:
        return _PITCH * (len(self.nodes) - 1) + _HEIGHT


def of(run: Run, entries: list[Entry], unit: CostUnit) -> Graph:
    route = [entry.step for entry in entries if not isinstance(entry.step, Undo)]
    here = {step_run.step.name: step_run for step_run in run.progress.step_runs.values()}
    steps = {step.name: step for step in run.definition.steps or route}
    steps = steps | {name: step_run.step for name, step_run in here.items() if name not in steps}
    trail = [step.name for step in route] + [END] * (run.status is Status.COMPLETED)
    has_end = run.definition.steps or run.status is Status.COMPLETED
    names = [*steps, END] if has_end else list(steps)
    focus = names.index(run.current_step) if run.current_step in steps else len(names)
    first = max(min(focus - _MAX_NODES // 2, len(names) - _MAX_NODES), 0)
    places = {name: at for at, name in enumerate(names[first : first + _MAX_NODES])}

    passes = Counter(trail)
    nodes = []
    for name, at in places.items():
        is_here = name in here or name == run.current_step
        tone = run.status.value if is_here else "done" if passes[name] else "ahead"
        caption = _caption(steps[name], here.get(name), unit) if name in steps else ""
        nodes.append(
            Node(name if name in steps else "End", caption, tone, passes[name], at * _PITCH)
        )
    moves = Counter(pairwise(trail))
    if run.definition.steps:
        moves.update(dict.fromkeys(pairwise(names), 0))
        moves.update({(s.name, to): 0 for s in steps.values() for to in s.jump_targets()})
    edges = [
        Edge(_path(places[source], places[target]), times)
        for (source, target), times in moves.items()
        if source in places and target in places
    ]
    return Graph(nodes, edges, first, len(names) - first - len(nodes))


def _caption(step: AnyStep, step_run: StepRun | None, unit: CostUnit) -> str:
    if step_run and isinstance(step_run.step, Undo):
        return "being undone"
    parts: list[str] = [] if step.kind == step.name else [step.kind]
    if step_run and step_run.size > 1:
        parts.append(f"{len(step_run.outputs):,} of {step_run.size:,}")
    elif isinstance(step, Starter):
        parts.append(step.child)
    elif isinstance(step, Delay):
        parts.append(formatting.duration(step.seconds))
    elif isinstance(step, RepeatUntil):
        parts.append(step.state_key)
    elif isinstance(step, Parallel):
        parts.append(", ".join(call.handler for call in step.branches))
    elif calls := step.calls():
        parts.append(f"cost {formatting.cost(calls[0].cost_units, unit)}")
    return " · ".join(parts)


def _path(source: int, target: int) -> str:
    if target == source + 1:
        return f"M24 {source * _PITCH + _HEIGHT}V{target * _PITCH - 2}"
    leaves, arrives = source * _PITCH + _HEIGHT * 2 // 3, target * _PITCH + _HEIGHT // 3
    reach = _WIDTH + min(28 + 10 * abs(target - source), 68)
    return f"M{_WIDTH} {leaves}C{reach} {leaves} {reach} {arrives} {_WIDTH + 3} {arrives}"
