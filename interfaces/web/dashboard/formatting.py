"""Numbers, times and values, as people read them."""

import json
from collections.abc import Callable
from datetime import datetime
from typing import Any

from ....domain.budgets.units import UNITS_PER_DOLLAR, USD, CostUnit
from ....domain.values.plain_json import plain_json
from ...text import counted, moment

_MAX_PARTS = 120
_MAX_TEXT_LENGTH = 600


def number(value: int) -> str:
    return f"{value:,}"


def cost(value: int, unit: CostUnit) -> str:
    return unit.shown(value) if unit.name else number(value)


def brief_cost(value: int, unit: CostUnit) -> str:
    """For where there is room for only a few digits."""
    if not unit.is_usd:
        return compact(value)
    is_small = value < UNITS_PER_DOLLAR
    return unit.shown(value) if is_small else f"${compact(round(value / UNITS_PER_DOLLAR, 2))}"


def dollars(value: int) -> str:
    """As a form's number field takes them."""
    return CostUnit(USD).shown(value).removeprefix("$").replace(",", "")


def compact(value: float) -> str:
    for unit, suffix in ((1e12, "T"), (1e9, "B"), (1e6, "M"), (1e3, "k")):
        if value >= unit:
            return f"{value / unit:.1f}".removesuffix(".0") + suffix
    return f"{value:g}"


def duration(seconds: float) -> str:
    if seconds < 1:
        return f"{max(seconds, 0) * 1000:.0f} ms"
    if seconds < 60:
        return f"{seconds:.1f} s"
    minutes, hours = int(seconds // 60), int(seconds // 3600)
    if not hours:
        return f"{minutes} min {int(seconds % 60)} s"
    return f"{hours} h {minutes % 60} min" if hours < 48 else f"{hours // 24} d {hours % 24} h"


def ago(time: datetime, now: datetime) -> str:
    seconds = (now - time).total_seconds()
    for unit, name in ((86400, "d"), (3600, "h"), (60, "min"), (1, "s")):
        if seconds >= unit:
            return f"{seconds // unit:.0f} {name} ago"
    return "just now"


def words(name: str) -> str:
    return name.replace("_", " ").capitalize()


def as_json(value: object) -> str:
    """The beginning of a value, however large it is."""
    parts = iter(range(_MAX_PARTS))

    def abridged(value: object) -> Any:
        if isinstance(value, dict):
            kept = {_cut(k): abridged(v) for (k, v), _ in zip(value.items(), parts, strict=False)}
            return kept | ({"…": _more(value, kept)} if len(kept) < len(value) else {})
        if isinstance(value, list | tuple | set):
            first = [abridged(v) for v, _ in zip(value, parts, strict=False)]
            return first + ([_more(value, first)] if len(first) < len(value) else [])
        return _cut(value)

    return json.dumps(abridged(value), indent=2, ensure_ascii=False)


def _cut(value: object) -> Any:
    plain = plain_json(value)
    is_long = isinstance(plain, str) and len(plain) > _MAX_TEXT_LENGTH
    return f"{plain[:_MAX_TEXT_LENGTH]}…" if is_long else plain


def _more(whole: Any, kept: Any) -> str:
    return f"… and {len(whole) - len(kept):,} more"


FILTERS: dict[str, Callable[..., str]] = {
    each.__name__: each
    for each in (number, cost, brief_cost, dollars, compact, counted, duration, ago, moment, words)
} | {"as_json": as_json}
