"""The line in which holds wait for room in a budget.

A hold is placed if it fits after room has been set aside for all who asked before it. So nobody
takes what an earlier hold waits for, and all those at the front who fit together go together.
Every line is in the order of the same times, so two lines never disagree about who is first.
"""

import heapq
import itertools
from bisect import insort
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ..arguments import MAX_COUNT

FRONT = 0.0
BACK = float("inf")
"""Times of asking that come before, and after, every real one."""

CLOSED = MAX_COUNT
"""Kept free by a hold whose worker has too many waiting: no new step starts while it waits."""


class Room(NamedTuple):
    """What is left of a budget."""

    now: int
    at_best: int
    """If all that is in flight turns out to cost nothing."""


class Place(NamedTuple):
    """A waiting hold, as one of the budgets that it will draw on sees it. They sort in turn."""

    asked_at: float
    run_id: str
    number: int
    token: int
    """Of its attempt."""
    amount: int
    own: int
    """What its attempt has in flight, and cannot give back while it waits."""
    has_spent: bool
    """Whether its handler would pay twice if it were called again."""
    waits_for: str
    kept_free: int
    """What new steps must leave for it. It stands in this budget's line unless that is 0."""

    def is_hopeless(self, room: Room) -> bool:
        return self.own + self.amount > room.at_best


def kept_free(needed: int, unreserved: int) -> int:
    """Steps that start while a hold waits may have half of what the hold would leave over.

    The other half is for what the holds ahead of it will turn out to cost.
    """
    return needed + max(unreserved - needed + 1, 0) // 2


class Line:
    """Those who stand in one line. It is read from the front, and no further than is needed."""

    def __init__(self, stored: Iterable[Place] = ()) -> None:
        self._unread = iter(stored)
        self._read: list[Place] = []
        self._joined: list[Place] = []
        self._left: set[tuple[str, int]] = set()

    def join(self, place: Place) -> None:
        insort(self._joined, place)

    def leave(self, run_id: str, number: int) -> None:
        self._left.add((run_id, number))

    def admits(self, amount: int, room: Room, asked_at: float, run_id: str) -> bool:
        if amount > room.now:
            return False
        for place, left in self._with_room_left(room):
            if (place.asked_at, place.run_id) >= (asked_at, run_id):
                break
            if left < amount:
                return False
        return True

    def called(self, meter: str, room: Room) -> Iterator[Place]:
        """Those who wait for this budget, and for whom it now has room."""
        for place, left in self._with_room_left(room):
            if left < 0:
                return
            if place.waits_for == meter:
                yield place

    def _with_room_left(self, room: Room) -> Iterator[tuple[Place, int]]:
        left = room.now
        for place in heapq.merge(self._stored(), self._joined):
            if not (place.is_hopeless(room) or (place.run_id, place.number) in self._left):
                left -= place.amount
                yield place, left

    def _stored(self) -> Iterator[Place]:
        for at in itertools.count():
            if at == len(self._read):
                if (unread := next(self._unread, None)) is None:
                    return
                self._read.append(unread)
            yield self._read[at]
