"""A run's events, one line each."""

from functools import partial
from typing import Any, NamedTuple

from .....application.history import exports
from .....application.history.run_history import whole
from .....application.runtime import Runtime
from .....domain.budgets.units import CostUnit
from .....domain.events.budgets import BudgetWarned
from .....domain.events.code import StepRequested
from .....domain.events.lifecycle import BudgetExceeded
from .....domain.events.tasks import ChargeCorrected, HoldPlaced
from .....domain.run.aggregate import Run, RunEvent
from .....domain.values import codec
from ....text import refusal, warning
from .. import formatting

_GIST_FIELDS = ("failure", "cause", "gate", "name", "reason", "worker", "child_id", "source_id")
_GIST_LENGTH = 300
_KEYS_NAMED = 8


class Line(NamedTuple):
    event: RunEvent
    step: str
    gist: str


def latest(runtime: Runtime, run: Run, up_to: int, most: int) -> list[Line]:
    """Newest first."""
    events = whole(runtime, runtime.store.runs.history(run.id, max(up_to - most, 0), up_to))
    unit = runtime.cost_unit()
    return [_line(event, unit) for event in reversed(events)]


def _line(event: RunEvent, unit: CostUnit) -> Line:
    fields = vars(event)
    step = event.step.name if isinstance(event, StepRequested) else fields.get("step") or ""
    parts = [unit.reworded(str(fields[name])) for name in _GIST_FIELDS if fields.get(name)]
    if isinstance(event, BudgetWarned):
        parts.append(warning(event, partial(formatting.cost, unit=unit)))
    if isinstance(event, BudgetExceeded):
        parts.append(refusal(event, partial(formatting.cost, unit=unit.of(event.limit))))
    parts += [
        f"{limit} to {formatting.cost(value, unit.of(limit))}"
        for limit, value in fields.get("limits", {}).items()
    ]
    if keys := changed_keys(event):
        parts.append(f"sets {formatting.listed(keys, _KEYS_NAMED)}")
    if cost := fields.get("cost_units"):
        word = "reserves" if isinstance(event, HoldPlaced) else "cost"
        parts.append(f"{word} {formatting.cost(cost, unit)}")
    if fields.get("estimated"):
        parts.append("estimated")
    if isinstance(event, ChargeCorrected):
        parts.append(f"corrected by {formatting.cost(event.difference, unit)}")
    gist = " · ".join(parts)
    return Line(event, step, gist if len(gist) <= _GIST_LENGTH else f"{gist[:_GIST_LENGTH]}…")


def changed_keys(event: RunEvent) -> list[str]:
    return [key for name in ("encoded_state", "put", "extend") for key in vars(event).get(name, ())]


def decoded(event: RunEvent) -> Any:
    return _decoded(exports.exact_record(event, brief=True))


def _decoded(value: object) -> Any:
    if isinstance(value, dict):
        return {name: _decoded(inner) for name, inner in value.items()}
    return codec.decode(value) if isinstance(value, bytes) else value
