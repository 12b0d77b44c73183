"""A run's steps as a graph: a column of nodes, with jumps and loops as arcs beside it.

A workflow written as code has no list of steps, so it shows those that it has asked for.
"""

from collections import Counter
from itertools import pairwise
from typing import NamedTuple
from unicodedata import east_asian_width

from .....domain.budgets.units import CostUnit
from .....domain.definitions.steps import AnyStep
from .....domain.definitions.steps.children import Starter
from .....domain.definitions.steps.flow import Delay, RepeatUntil
from .....domain.definitions.steps.handlers import Parallel, Undo
from .....domain.run.aggregate import Run
from .....domain.run.step_run import StepRun
from .....domain.status import Status
from .....domain.values.state import END
from .. import formatting
from .attempt_spans import Entry

_MAX_NODES = 24
_WIDTH, _GAP, _PADDING, _LINE = 236, 20, 8, 16
_NAME_EMS, _CAPTION_EMS = 13.5, 16.5
_BRANCHES_NAMED = 6
_TONES = {"completed": "done", "open": "done"}


class Node(NamedTuple):
    name: str | None
    """None for the end."""
    name_lines: list[str]
    caption_lines: list[str]
    tone: str
    """`ahead`, `done`, how else its last pass ended, or the run's status if it is here."""
    is_current: bool
    passes: int
    top: int

    @property
    def height(self) -> int:
        return 2 * _PADDING + _LINE * max(len(self.name_lines) + len(self.caption_lines), 2)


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
        return self.nodes[-1].top + self.nodes[-1].height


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

    passes, nodes = Counter(trail), list[Node]()
    own = (entry for entry in entries if not isinstance(entry.step, Undo))
    outcomes = {entry.step.name: entry.outcome(run.version) for entry in own}
    for name in places:
        outcome = outcomes.get(name, "completed" if passes[name] else "ahead")
        is_here = name in here or (name == run.current_step and not outcome.startswith("undo"))
        is_here &= not (run.status is Status.COMPENSATING and outcome == "failed")
        parts = _caption(steps[name], here.get(name), unit) if name in steps else []
        parts += [outcome.replace("_", " ")] if outcome.startswith("undo") else []
        parts += [f"×{passes[name]:,}"] if passes[name] > 1 else []  # noqa: RUF001
        nodes.append(
            Node(
                name if name in steps else None,
                _wrapped(name if name in steps else "End", _NAME_EMS),
                _wrapped(" · ".join(parts), _CAPTION_EMS),
                run.status.value if is_here else _TONES.get(outcome, outcome),
                is_here,
                passes[name],
                nodes[-1].top + nodes[-1].height + _GAP if nodes else 0,
            )
        )
    moves = Counter(pairwise(trail))
    if run.definition.steps:
        moves.update(dict.fromkeys(pairwise(names), 0))
        moves.update({(s.name, to): 0 for s in steps.values() for to in s.jump_targets()})
    edges = [
        Edge(_path(nodes, places[source], places[target]), times)
        for (source, target), times in moves.items()
        if source in places and target in places
    ]
    return Graph(nodes, edges, first, len(names) - first - len(nodes))


def _caption(step: AnyStep, step_run: StepRun | None, unit: CostUnit) -> list[str]:
    if step_run and isinstance(step_run.step, Undo):
        return ["being undone"]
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
        parts.append(formatting.listed([call.handler for call in step.branches], _BRANCHES_NAMED))
    elif calls := step.calls():
        parts.append(f"cost {formatting.cost(calls[0].cost_units, unit)}")
    return parts


def _wrapped(text: str, ems: float) -> list[str]:
    """SVG breaks no lines. A name that was cut instead could pass for another."""
    lines, line = [], ""
    for letter in text:
        if sum(map(_ems, line + letter)) > ems:
            at = max(map(line.rfind, " _.-:/")) + 1
            at = at if at > len(line) // 2 else len(line)
            lines.append(line[:at])
            line = line[at:]
        line += letter
    return [*lines, line] if line else lines


def _ems(letter: str) -> float:
    if east_asian_width(letter) in "WF" or letter in "MWmw@%":
        return 1.05
    return 0.35 if letter in " .:·ijl" else 0.6 if letter.isascii() and letter.islower() else 0.74


def _path(nodes: list[Node], source: int, target: int) -> str:
    start, end = nodes[source], nodes[target]
    if target == source + 1:
        return f"M24 {start.top + start.height}V{end.top - 2}"
    leaves, arrives = start.top + start.height * 2 // 3, end.top + end.height // 3
    reach = _WIDTH + min(28 + 10 * abs(target - source), 68)
    return f"M{_WIDTH} {leaves}C{reach} {leaves} {reach} {arrives} {_WIDTH + 3} {arrives}"
