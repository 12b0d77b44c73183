"""Attempts that wait for room which only they themselves could free, and who gives way.

A budget is deadlocked when all that is in flight on it belongs to attempts that wait, none of them
can go, and the same is true of every other budget that they wait for. So a slow holder is waited
for however long it takes. The ways out, from the most harmless:

1. The first in line gets its room, because later attempts that have spent nothing step back.
2. An attempt that has spent gets its room in that way, or fits as it is, and goes out of turn.
3. The last attempt that has spent is refused.

Every worker finds the same way out from the same rows, and carries out its own part.
"""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from ..cached import cached_property
from .lines import Line, Place, Room
from .meters import OWN_COST

_PATIENCE_SECONDS = 2.0


class Way(Enum):
    """How a waiting hold's wait is to end, if it still does not get room in its turn."""

    OUT_OF_TURN = auto()
    STEP_BACK = auto()
    """Its handler is called again when the budget has room."""
    REFUSAL = auto()
    HANDOVER = auto()
    """Its worker is stopping, and another calls its handler again."""


@dataclass
class Crowd:
    """A budget, and in their order all the waiting holds that will draw on it."""

    meter: str
    room: Room
    places: list[Place]

    @cached_property
    def can_move(self) -> bool:
        room, standing = self.room, [place for place in self.places if place.kept_free]
        waiting = {(place.run_id, place.token): place.own for place in self.places}
        return (
            sum(waiting.values()) < room.at_best - room.now
            or any(place.is_hopeless(room) for place in standing)
            or any(Line(standing).called(self.meter, room))
        )


class WayOut(NamedTuple):
    way: Way
    places: list[Place]
    patience_seconds: float = 0.0
    """How long nothing must have changed. A handler may have other tasks that are still at work."""
    room_for: Place | None = None
    """Those who step back for this hold do not return while they would keep it out again."""


def way_out(meter: str, crowd_at: Callable[[str], Crowd | None]) -> WayOut | None:
    """`crowd_at` gives None for the own budget of a run that is in another worker's hands."""
    if not (deadlocked := _deadlocked(meter, crowd_at)):
        return None
    waiting = sorted(
        place
        for name, crowd in deadlocked.items()
        for place in crowd.places
        if place.waits_for == name
    )
    spenders = [place for place in waiting if place.has_spent]
    # Other workers may not see the runs' own lines, and must be able to count on the same victims.
    seen_by_all = [place for place in waiting if not place.waits_for.startswith(OWN_COST)]
    for winner in waiting[:1] + seen_by_all[:1] + spenders:
        if found := _making_room(winner, deadlocked[winner.waits_for]):
            return found
    # A deadlock among fewer budgets may be the cause of this one, so it is broken first.
    patience = _PATIENCE_SECONDS * len(deadlocked)
    if holders := [place for place in spenders if place.own]:
        return WayOut(Way.REFUSAL, holders[-1:], patience)
    return WayOut(Way.STEP_BACK, [p for p in waiting if p.own and not p.has_spent], patience)


def _making_room(winner: Place, crowd: Crowd) -> WayOut | None:
    unspent = {(p.run_id, p.token): p for p in crowd.places if p.own and not p.has_spent}
    unspent.pop((winner.run_id, winner.token), None)
    lacking, leaving = winner.amount - crowd.room.now, list[Place]()
    while lacking > 0 and unspent:
        leaving.append(unspent.popitem()[1])
        lacking -= leaving[-1].own
    if lacking > 0:
        return None
    if leaving:
        return WayOut(Way.STEP_BACK, leaving, room_for=winner)
    return WayOut(Way.OUT_OF_TURN, [winner])


def _deadlocked(meter: str, crowd_at: Callable[[str], Crowd | None]) -> dict[str, Crowd]:
    """This budget and all that it waits on; or nothing, if any of them can move."""
    found, to_see = dict[str, Crowd](), [meter]
    while to_see:
        if (name := to_see.pop()) in found or (crowd := crowd_at(name)) is None:
            continue
        if crowd.can_move:
            return {}
        found[name] = crowd
        to_see += sorted({p.waits_for for p in crowd.places if p.own or p.kept_free})
    return found
