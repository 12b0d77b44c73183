"""The sums that the dashboards show, and how they are stored."""

from collections import Counter
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from ...domain.events.settings import TallyRow

DURATION_BOUNDS = (
    *(0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30),
    *(60, 300, 900, 3600, 21600, 86400),
)

_MAX_TEXT_BYTES = 800  # PostgreSQL indexes 2,700 bytes of a row, which has three long texts.


class Tally(NamedTuple):
    """Names one sum. `since` is the start of its hour or minute, in seconds since 1970."""

    measure: str
    since: int
    workflow: str
    step: str = ""
    tenant: str = ""
    label: str = ""


Tallies = Counter[tuple[str, int, str, str, str, str]]
"""By the fields of a `Tally`. A step adds to five, and a plain tuple is much quicker to make."""


def from_rows(rows: Iterable[TallyRow]) -> Tallies:
    return Tallies({Tally(*row[:-1]): row[-1] for row in rows})


def storable(tallies: Tallies) -> dict[Tally, int]:
    found = Counter[Tally]()
    for (measure, since, *texts), amount in tallies.items():
        found[Tally(measure, since, *map(_indexable, texts))] += amount
    return {tally: amount for tally, amount in found.items() if amount}


@lru_cache(maxsize=1024)
def _indexable(text: str) -> str:
    return text.replace("\0", "").encode()[:_MAX_TEXT_BYTES].decode(errors="ignore")
