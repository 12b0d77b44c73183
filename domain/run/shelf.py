"""Step numbers in groups, each group sorted by time and then by the order of opening."""

from bisect import bisect_left, bisect_right, insort
from collections.abc import Iterator
from datetime import UTC, datetime
from operator import attrgetter
from typing import Any, NamedTuple

NO_TIME = datetime.min.replace(tzinfo=UTC)

Group = tuple[Any, ...]

_group_of = attrgetter("group")


class Card(NamedTuple):
    group: Group
    at: datetime
    rank: int
    number: int


class Shelf(list[Card]):
    __slots__ = ()

    def add(self, card: Card) -> None:
        insort(self, card)

    def take(self, card: Card) -> None:
        del self[bisect_left(self, card)]

    def firsts(self, *prefix: Any) -> Iterator[Card]:
        """The first card of each group that begins so."""
        at = bisect_left(self, prefix, key=_group_of)
        while at < len(self) and self[at].group[: len(prefix)] == prefix:
            yield self[at]
            at = bisect_right(self, self[at].group, at, key=_group_of)

    def of_group(self, *group: Any) -> list[Card]:
        start = bisect_left(self, group, key=_group_of)
        return self[start : bisect_right(self, group, start, key=_group_of)]

    def earliest_by(self, now: datetime) -> list[Card]:
        """On a shelf with one group: all that have the earliest time, if that has come."""
        return (
            self[: bisect_right(self, min(self[0].at, now), key=attrgetter("at"))] if self else []
        )
