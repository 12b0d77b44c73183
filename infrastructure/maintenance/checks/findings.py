"""What a comparison with the log finds, and how each thing is put right."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from ...database.writes import Row

LOG = "reins_events"


class Difference(NamedTuple):
    table: str
    subject: str
    """A stream's id, or the name of a sum."""
    detail: str


@dataclass(slots=True)
class Finding:
    remedy: Literal["repair", "correct", "commit"] | None
    """A routine of `maintenance.sql`, or an ordinary commit. Nothing mends the log itself."""
    differences: list[Difference] = field(default_factory=list)
    sections: defaultdict[str, list[Row]] = field(default_factory=lambda: defaultdict(list))

    def note(self, difference: Difference, section: str, row: Row) -> "Finding":
        self.differences.append(difference)
        self.sections[section].append(row)
        return self


def unlike(stored: Row, replayed: Row) -> str:
    """Empty if the stored columns are as replayed."""
    return "; ".join(
        f"{column} is not as the log has it"
        if isinstance(value, bytes)
        else f"{column} is {value!r}, and the log says {replayed[column]!r}"
        for column, value in stored.items()
        if not _is_same(value, replayed[column])
    )


def _is_same(first: object, second: object) -> bool:
    if isinstance(first, float) and isinstance(second, float):
        return abs(first - second) < 1e-5  # Events keep whole microseconds.
    return first == second
