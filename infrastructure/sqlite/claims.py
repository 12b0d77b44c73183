"""Claims and leases on SQLite. PostgreSQL's `work.sql` does the same, and gives the reasons."""

import json
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from ...domain.scheduling.seats import NO_TENANT, SEVERAL
from ..database import sql
from ..database.claims import MOST_WAKES, Claim, Taken, WaitingLane, Wanted
from ..database.writes import Row

_STATEMENTS = sql.statements(__package__, "work.sql")
_BEYOND = 2**62
_MOST_PROMOTED = 1000
_MOST_TAKEN_WHILE_PROMOTING = 4
_LOOK_SECONDS = 2
_LOOK_AGAIN_SECONDS = 1
_ANY_AMOUNT = {"least": 0, "most": _BEYOND}


def claim(connection: sqlite3.Connection, wanted: Wanted, now: float, until: float) -> Claim:
    queue = _Queue(connection, now, until)
    outlook = queue.outlook()
    is_due = outlook.next_due_at is not None and outlook.next_due_at <= now
    ready = {lane for lane, _, _ in outlook.ready_lanes}
    if not (is_due or wanted.looks or "" in ready) and ready.isdisjoint(wanted.lanes):
        return outlook  # An idle worker takes no write lock.
    with forgettable_transaction(connection):
        slots, chores = wanted.slots, wanted.chores
        if is_due and queue.run("promote", now=now, most=_MOST_PROMOTED).rowcount == _MOST_PROMOTED:
            slots, chores = (min(most, _MOST_TAKEN_WHILE_PROMOTING) for most in (slots, chores))
        for release in wanted.releases:
            queue.release(release)
        for look in wanted.looks:
            queue.end_look(look | {"worker": wanted.worker})
        taken = queue.take(wanted.lanes, slots, wanted.crew)
        if is_due or "" in ready:
            taken += [each._replace(slots=0) for each in queue.take([""], chores, "")]
        woken = queue.begin_looks(wanted.worker) if is_due else []
        waiting = [lane for meter in woken for lane in queue.waiting_lanes(meter)]
        return queue.outlook()._replace(taken=taken, woken=woken, waiting=waiting)


def renew(connection: sqlite3.Connection, leases: list[Row], worker: Row, now: float) -> None:
    with forgettable_transaction(connection):
        connection.executemany(_STATEMENTS["hide"], leases)
        connection.execute(_STATEMENTS["note_worker"], worker)
        connection.execute(_STATEMENTS["forget_workers"], {"now": now})


@dataclass(slots=True)
class _Queue:
    connection: sqlite3.Connection
    now: float
    until: float

    def run(self, statement: str, **parameters: object) -> sqlite3.Cursor:
        return self.connection.execute(_STATEMENTS[statement], parameters)

    def outlook(self) -> Claim:
        ((*times, is_looking, has_chores, paused),) = self.run("outlook")
        ready, lane = [("", 0, NO_TENANT)] if has_chores else [], ""
        while found := self.run("next_ready_lane", after=lane).fetchall():
            ((lane, priority, seat),) = found
            ready.append((lane, priority, self._whose(lane, priority, seat)))
        due_at = min((at for at in times if at is not None), default=None)
        contested = self.run("contested").fetchall()
        return Claim((), ready, json.loads(paused), due_at, (), (), contested, bool(is_looking))

    def take(self, lanes: Sequence[str], slots: int, crew: str) -> list[Taken]:
        found = list(self._in_turn(lanes, slots, (crew, ""), _ANY_AMOUNT))
        for meter in {meter for _, meter in found if meter}:
            self.run("look_again", meter=meter, at=self.now + _LOOK_AGAIN_SECONDS)
        return [taken for taken, _ in found]

    def release(self, release: Row) -> None:
        amounts = {"least": release["low"], "most": release["high"]}
        rotation = release["meter"], release["lane"]
        for taken, _ in [*self._in_turn([release["parked"]], release["number"], rotation, amounts)]:
            self.run("release", **release, id=taken.stream_id, slot=taken.slot)

    def end_look(self, look: Row) -> None:
        if look["priority"] is None and self.run("end_waitlist", **look).rowcount:
            self.run("end_rotations", **look)
        else:
            self.run("end_look", **look)

    def begin_looks(self, worker: str) -> list[str]:
        times = {"now": self.now, "until": self.now + _LOOK_SECONDS}
        found = self.run("begin_looks", worker=worker, half=MOST_WAKES // 2, **times)
        return [meter for (meter,) in found]

    def waiting_lanes(self, meter: str) -> Iterator[WaitingLane]:
        yield from map(WaitingLane._make, self.run("released_lanes", meter=meter).fetchall())
        for lane, least, most in self.run("parked_lanes", meter=meter).fetchall():
            ((priority, seat),) = self.run("first_in_lane", lane=lane, below=_BEYOND, **_ANY_AMOUNT)
            whose = self._whose(lane, priority, seat)
            yield WaitingLane(meter, lane, priority, whose, least, most, 0, 0)

    def _whose(self, lane: str, priority: int, top: int) -> int:
        level = {"priority": priority} | _ANY_AMOUNT
        return top if self._next_seat([lane], level, top) is None else SEVERAL

    def _in_turn(
        self, lanes: Sequence[str], slots: int, rotation: tuple[str, str], amounts: dict[str, int]
    ) -> Iterator[tuple[Taken, str | None]]:
        below = _BEYOND
        while slots > 0:
            firsts = {
                lane: first
                for lane in lanes
                for first in self.run("first_in_lane", lane=lane, below=below, **amounts)
            }
            if not firsts:
                return
            priority, top = max(firsts.values())
            lanes, level = list(firsts), {"priority": priority} | amounts
            if self._next_seat(lanes, level, top) is None:
                shares, widest, below = {top: slots}, 1, priority
            else:
                shares, widest = self._shares(lanes, level, top, slots, rotation), slots
            found = [
                row
                for seat, share in shares.items()
                for row in self._oldest(lanes, level | {"seat": seat, "share": share}, widest)
            ]
            found.sort()
            for *_, taken, meter in found:
                self.run("hide", id=taken.stream_id, slot=taken.slot, until=self.until)
                slots -= taken.slots
                yield taken, meter

    def _next_seat(self, lanes: Sequence[str], level: dict[str, int], seat: int) -> int | None:
        if seat == NO_TENANT:
            return None
        found = (self.run("next_seat", lane=lane, seat=seat, **level) for lane in lanes)
        return max((seat for rows in found for (seat,) in rows), default=None)

    def _shares(
        self,
        lanes: Sequence[str],
        level: dict[str, int],
        top: int,
        slots: int,
        rotation: tuple[str, str],
    ) -> dict[int, int]:
        place = {"owner": rotation[0], "lane": rotation[1], "priority": level["priority"]}
        ((seat,),) = self.run("rotation", **place).fetchall() or [(NO_TENANT,)]
        seats: list[int] = []
        while len(seats) < slots:
            following = self._next_seat(lanes, level, seat)
            if (seat := top if following is None else following) in seats[:1]:
                break
            seats.append(seat)
        share, spare = divmod(slots, len(seats))
        self.run("rotate", seat=seats[spare - 1], **place)
        return {seat: share + (at < spare) for at, seat in enumerate(seats)}

    def _oldest(self, lanes: Sequence[str], of: dict[str, int], widest: int) -> Iterator[Any]:
        found = (self.run("oldest_of_seat", lane=lane, **of) for lane in lanes)
        given = 0
        for since, stream_id, slot, width, meter in sorted(row for rows in found for row in rows):
            if (slots := min(width, widest, of["share"] - given)) == 0:
                return
            taken = Taken(stream_id, slot, slots, of["priority"], of["seat"], slots < width)
            yield given, since, taken, meter
            given += slots


@contextmanager
def forgettable_transaction(connection: sqlite3.Connection) -> Iterator[None]:
    """Claims and leases need not survive a power cut, since the streams fence every result."""
    connection.execute("PRAGMA synchronous = NORMAL")
    connection.execute("BEGIN IMMEDIATE")
    yield
    connection.execute("COMMIT")
    connection.execute("PRAGMA synchronous = FULL")
