"""The table of waiting holds: what a run's write changes in it, and reading a budget's line."""

import json
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from ...domain.budgets import meters
from ...domain.budgets.lines import Place
from ...domain.run import places
from ...domain.run.aggregate import Run
from ...domain.scheduling.due_work import LEASE
from ...domain.values import ids
from ..database import wakeups
from ..database.base import Database
from ..database.writes import Write
from . import work_queue
from .footprint import Footprint

_FIRST_PAGE = 8
_GROWTH = 8


class Outline(NamedTuple):
    """While a line's outline stays the same, so does what its holds can do."""

    in_flight: int
    waiting: int
    """At most so much of that belongs to attempts that wait."""
    largest: int
    """The most that one of those attempts needs, with what it has."""
    marks: tuple[object, ...]


def keep_places(write: Write, run: Run, before: Footprint, after: Footprint) -> None:
    """A hold has a row on each of its run's meters, whichever of them it waits for."""
    waiting = after.waiting_holds
    workers = [slot for slot in before.due_work | after.due_work if slot.startswith(LEASE)]
    if len(workers) > 1:  # A run's own line needs no notice while one worker has all its attempts.
        write.notices.add(wakeups.room_in(places.line_name(run.id, meters.OWN_COST)))
    ended = sorted(before.waiting_holds.keys() - waiting.keys())
    tokens = {hold.token for _, hold in before.holds.items() ^ after.holds.items()}
    has_new_meters = any(meter not in before.shares for meter in run.cost_meters)
    changed = [
        number
        for number, hold in waiting.items()
        if number not in before.waiting_holds or hold.token in tokens or has_new_meters
    ]
    for meter in run.cost_meters if ended or changed else ():
        write.notices.add(wakeups.room_in(meter))
        for place in places.on(run, meter, changed):
            write.rows["waiting_holds"].append(place._asdict() | {"meter": meter})
        for number in ended:
            write.rows["ended_waits"].append({"run_id": run.id, "number": number, "meter": meter})
        if ended:
            work_queue.wake(write, meter)  # What was kept free for them may have held steps back.


def standing(database: Database, meter: str, taken: int) -> Iterator[Place]:
    """The line, from its front. Most readers want only the first few, so the pages grow.

    `taken` is what the meter had on it when it was read. Holds that were placed since are neither
    in that reading nor in the line any more, so a place at the front stands in for them.
    """
    after, limit = {"asked_at": -1.0, "run_id": ids.LOWEST, "number": 0}, _FIRST_PAGE
    while rows := database.fetch("hold_line", meter=meter, limit=limit, **after):
        page = [_place(row[:-1]) for row in rows]
        if (more := rows[0][-1] - taken) > 0:
            yield page[0]._replace(number=0, amount=more, own=-more, waits_for="")
            taken += more
        yield from page
        if len(page) < limit:
            return
        after, limit = {name: getattr(page[-1], name) for name in after}, limit * _GROWTH


def everyone(database: Database, meter: str) -> list[Place]:
    """With those who will draw on this budget, but wait in another's line."""
    return sorted(map(_place, database.fetch("waiting_holds", meter=meter)))


def outlines(database: Database, names: Collection[str]) -> dict[str, Outline]:
    now = database.clock.seconds()
    rows = database.fetch("line_outlines", names=json.dumps([*names]), now=now)
    return {row[0]: Outline(row[1], row[2], row[3], tuple(row[4:])) for row in rows}


def own_outline(run: Run) -> Outline:
    waiting, held = run.progress.waiting_holds, places.held_by_token(run)
    reading, tokens = places.own_reading(run), {hold.token for hold in waiting.values()}
    return Outline(
        reading.amounts.held,
        sum(amount for token, amount in held.items() if token in tokens),
        max((hold.amount + held[hold.token] for hold in waiting.values()), default=0),
        (reading.room, len(waiting), sum(waiting)),
    )


def _place(row: tuple[Any, ...]) -> Place:
    return Place(*row)._replace(has_spent=bool(row[6]))
