"""A workload for Reins alone, together with the rows that it adds to the report."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any

from .task import Metrics


@dataclass(frozen=True)
class Figure:
    """One of the figures that a study returns. A title may hold `{size:,}`."""

    title: str
    metric: str


@dataclass(frozen=True)
class Ratio:
    """Two figures of one trial, and the second over the first."""

    title: str
    first: str
    second: str


@dataclass(frozen=True)
class Tenfold:
    """One figure at the study's size and at ten times that. A title may hold `{0:,}`, `{1:,}`."""

    title: str
    metric: str


@dataclass(frozen=True)
class Study:
    """`measure(engine, size)` gets an empty database with no worker, and returns named figures."""

    name: str
    measure: Callable[[Any, int], Metrics]
    size: int
    rows: list[Figure | Ratio | Tenfold]
    _: KW_ONLY
    on_sqlite: bool = False
    is_scaled: bool = True
    first_round_only: bool = False
    only_when_named: bool = False

    @property
    def sizes(self) -> dict[str, int]:
        """By the name of each workload that the study needs."""
        if any(isinstance(row, Tenfold) for row in self.rows):
            return {self.name: self.size, f"{self.name}-10x": self.size * 10}
        return {self.name: self.size}
