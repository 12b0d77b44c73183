"""A run's events, one line each."""

from functools import partial
from typing import Any, NamedTuple

from ....application.history import exports
from ....domain.budgets.units import CostUnit
from ....domain.events.budgets import BudgetWarned
from ....domain.events.code import StepRequested
from ....domain.events.lifecycle import BudgetExceeded
from ....domain.run.aggregate import RunEvent
from ....domain.values import codec
from ...text import refusal, warning
from . import formatting

_GIST_FIELDS = ("failure", "cause", "gate", "name", "reason", "worker", "child_id", "source_id")
_LARGEST_VALUE_SHOWN = 256 * 1024


class Line(NamedTuple):
    event: RunEvent
    step: str
    gist: str


def line(event: RunEvent, unit: CostUnit) -> Line:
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
        parts.append(f"sets {', '.join(keys[:8])}")
    if cost := fields.get("cost_units"):
        parts.append(f"cost {formatting.cost(cost, unit)}")
    return Line(event, step, " · ".join(parts)[:300])


def changed_keys(event: RunEvent) -> list[str]:
    return [key for name in ("encoded_state", "put", "extend") for key in vars(event).get(name, ())]


def in_full(event: RunEvent) -> str:
    return formatting.as_json(_decoded(exports.exact_record(event, brief=True)))


def _decoded(value: object) -> Any:
    if isinstance(value, dict):
        return {name: _decoded(inner) for name, inner in value.items()}
    if not isinstance(value, bytes):
        return value
    return codec.decode(value) if len(value) <= _LARGEST_VALUE_SHOWN else f"… {len(value):,} bytes"
