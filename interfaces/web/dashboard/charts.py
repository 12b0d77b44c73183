"""Stacked bars over time. Every length is a percentage, so a chart fits any width."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NamedTuple

from ....domain.budgets.units import CostUnit
from ....domain.cached import cached_property
from . import formatting

_TICKS = 5
_ROUND = (2, 4, 6, 8, 10, 12, 16, 20, 24, 30, 40, 50, 60, 80, 100)


class Axis(NamedTuple):
    """So many stretches of so many seconds. The last is the present one."""

    length: int
    seconds: int
    is_aligned: bool = False
    """Then they make up the present day, and the later ones are still to come."""

    def start(self, now: float) -> float:
        if self.is_aligned:
            return now - now % (self.length * self.seconds)
        return (now // self.seconds - self.length + 1) * self.seconds


class Series(NamedTuple):
    label: str
    tone: str
    values: Mapping[int, int]
    total: int | None = None
    filters: Mapping[str, str] | None = None
    """What chooses its charges, if anything can."""


class Block(NamedTuple):
    tone: str
    top: float
    height: float


class Column(NamedTuple):
    left: float
    caption: str
    blocks: list[Block]


@dataclass(frozen=True)
class Chart:
    axis: Axis
    start: float
    series: Sequence[Series]

    @property
    def is_empty(self) -> bool:
        return not any(any(each.values.values()) for each in self.series)

    @cached_property
    def ceiling(self) -> int:
        """A round number whose half is whole."""
        sums = (
            sum(max(each.values.get(at, 0), 0) for each in self.series)
            for at in range(self.axis.length)
        )
        highest = max(*sums, 2)
        unit: int = 10 ** max(int(math.log10(highest)) - 1, 0)
        return next(n * unit for n in _ROUND if n * unit >= highest)

    def columns(self, unit: CostUnit) -> Iterator[Column]:
        for at in range(self.axis.length):
            top, blocks, lines = 100.0, [], [f"From {self._time(at):%d %b %H:%M} UTC"]
            for each in self.series:
                if value := each.values.get(at):
                    top -= (height := 100 * max(value, 0) / self.ceiling)  # A refund has none.
                    blocks.append(Block(each.tone, round(top, 2), round(height, 2)))
                    lines.append(f"{each.label}: {formatting.cost(value, unit)}")
            if blocks:
                yield Column(round(100 * at / self.axis.length, 3), "\n".join(lines), blocks)

    def ticks(self) -> list[str]:
        form = "%H:%M" if self.axis.length * self.axis.seconds <= 86400 else "%d %b"
        last = "24:00" if self.axis.is_aligned else "now"
        places = (self.axis.length * n / (_TICKS - 1) for n in range(_TICKS - 1))
        return [*(format(self._time(at), form) for at in places), last]

    def _time(self, at: float) -> datetime:
        return datetime.fromtimestamp(self.start + at * self.axis.seconds, UTC)
