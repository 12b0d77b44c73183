"""Numbers, times and values, as people read them."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from datetime import datetime
from itertools import takewhile
from typing import Any, NamedTuple

from ....domain.budgets.units import UNITS_PER_DOLLAR, CostUnit
from ....domain.values.plain_json import plain_json
from ...text import cause_and_way_out, counted, moment

_EXCERPT_LENGTH = 2000
_LENGTH_OF_A_LINE = 8
_SHORTEST_CUT = 80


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


def amount(value: int, unit: CostUnit) -> str:
    """As it is typed into a field."""
    return unit.shown(value).replace("$", "").replace(",", "") if unit.is_usd else str(value)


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


def listed(names: Sequence[str], most: int) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if names[most:] else "")


def period(per: str | None) -> str:
    return {None: "in all", "day": "today"}.get(per, f"this {per}")


def words(name: str) -> str:
    return name.replace("_", " ").capitalize()


class Excerpt(NamedTuple):
    text: str
    is_whole: bool


def as_json(value: object) -> str:
    return json.dumps(plain_json(value), indent=2, ensure_ascii=False)


def excerpt(value: object, room: int = _EXCERPT_LENGTH) -> Excerpt:
    """About so many characters from the beginning of a value, however large it is."""
    is_whole = True

    def while_room(members: Iterable[Any]) -> Iterator[Any]:
        return takewhile(lambda _: room > 0, members)

    def rest(whole: Sized, kept: Sized) -> list[str]:
        nonlocal is_whole
        is_whole &= len(kept) == len(whole)
        return [f"… and {len(whole) - len(kept):,} more"] if len(kept) < len(whole) else []

    def abridged(value: object) -> Any:
        nonlocal room
        room -= _LENGTH_OF_A_LINE
        if isinstance(value, dict):
            kept = [(abridged(key), abridged(inner)) for key, inner in while_room(value.items())]
            return dict(kept + [("…", more) for more in rest(value, kept)])
        if isinstance(value, list | tuple | set):
            first = [*map(abridged, while_room(value))]
            return first + rest(value, first)
        if not isinstance(plain := plain_json(value), str):
            return plain
        start = plain[: max(room, _SHORTEST_CUT)]
        room -= len(start)
        return "".join([start, *rest(plain, start)])

    return Excerpt(as_json(abridged(value)), is_whole)


FILTERS: dict[str, Callable[..., Any]] = {
    each.__name__: each
    for each in (
        *(number, cost, brief_cost, amount, counted, duration),
        *(ago, moment, period, listed, words, as_json, excerpt, cause_and_way_out),
    )
}
