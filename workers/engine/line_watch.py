"""Watching the lines in which this worker's holds wait, to tell whose wait may be over.

A commit that frees room in a budget, or changes its line, sends a notice that names the budget.
Only then is the front of that line read. In case a notice is lost or a period ends, one statement
a second asks whether any of the lines has changed.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import islice

from ...domain.budgets import deadlocks, meters
from ...domain.budgets.deadlocks import Crowd, WayOut
from ...domain.budgets.lines import Place
from ...domain.budgets.meters import Reading
from ...domain.run import places
from ...domain.run.aggregate import Run
from ...infrastructure.database import wakeups
from ...infrastructure.database.base import Database
from ...infrastructure.projections import hold_lines, meter_table
from ...infrastructure.projections.hold_lines import Outline
from .run_cache import RunCache

_PAUSE_SECONDS_PER_NOTICE = 0.001
"""Where a notice cannot say which budget it is about, every line hears every commit."""
_STILL_SECONDS_PER_WAIT = 25e-6
"""Looking for a deadlock reads a whole line, so a long one must first have stood still a while."""
_LEAST_SECONDS_BETWEEN_SEARCHES = 0.5
_MOST_SECONDS_BETWEEN_SEARCHES = 30.0
_NEVER = float("inf")

Wait = tuple[str, int]
"""A run's id, and the number of one of its waiting holds."""


@dataclass(slots=True)
class _Watched:
    waits: dict[Wait, str] = field(default_factory=dict)
    """Those of this worker that stand in it, and the line that each waits in."""
    subscription: ExitStack | None = None
    outline: Outline | None = None
    still_since: float = 0.0


class LineWatch:
    def __init__(
        self, database: Database, runs: RunCache, most_called: int, wake: Callable[[], None]
    ) -> None:
        self._database = database
        self._runs = runs
        self._most_called = most_called
        self._wake = wake
        self._lines: dict[str, _Watched] = {}
        self._heard: set[str] = set()
        self._changed: set[str] = set()
        self._searches: dict[str, float] = {}
        """When to look for a deadlock, in the lines that may have one."""
        self._deaf_until = 0.0

    @property
    def is_quiet(self) -> bool:
        return not (self._heard or self._changed)

    @property
    def due_at(self) -> float:
        if self._changed:
            return 0.0
        at = min(self._searches.values(), default=_NEVER)
        return min(at, self._deaf_until) if self._heard else at

    def add(self, wait: Wait, names: list[str], waits_for: str) -> None:
        for name in names:
            line = self._lines.setdefault(name, _Watched())
            line.waits[wait] = waits_for
            line.outline = None
            self._changed.add(name)
        if (line := self._lines[waits_for]).subscription is None:
            line.subscription, hear = ExitStack(), partial(self._hear, waits_for)
            line.subscription.enter_context(
                self._database.wakeups.subscription(*wakeups.room_in(waits_for), hear)
            )

    def remove(self, wait: Wait, names: list[str]) -> None:
        for name in names:
            del (line := self._lines[name]).waits[wait]
            if not line.waits:
                del self._lines[name]
                self._searches.pop(name, None)
                if line.subscription:
                    line.subscription.close()

    def touch(self, run: Run) -> None:
        """This worker has just decided for the run."""
        names = [places.line_name(run.id, meters.OWN_COST), *run.cost_meters]
        self._changed.update([name for name in names if name in self._lines])

    def touch_all(self) -> None:
        self._changed.update([name for name in self._lines if not _owner(name)])

    def changed_elsewhere(self) -> Iterator[str]:
        """Take in the notices. A run's own line is in its events, so those runs must be loaded."""
        if (now := time.monotonic()) < self._deaf_until:
            return
        names = sorted(self._heard.copy())
        self._deaf_until = now + (len(names) - 1) * _PAUSE_SECONDS_PER_NOTICE
        for name in names:
            self._heard.remove(name)
            if run_id := _owner(name):
                yield run_id
            else:
                self._changed.add(name)

    def look(self) -> Iterator[tuple[Wait, WayOut | None]]:
        """The waits that may be over. One may come more than once."""
        now = time.monotonic()
        searches = [name for name, at in self._searches.items() if at <= now]
        names = sorted(self._changed.union(searches) & self._lines.keys())
        crowd_at = cache(self._crowd)
        for name, outline in self._outlines(names).items():
            line = self._lines[name]
            if outline != line.outline:
                yield from ((_wait(place), None) for place in self._can_go(name, outline))
                line.outline, line.still_since = outline, now
                self._searches.pop(name, None)
                if outline.waiting >= outline.in_flight:
                    self._searches[name] = now + len(line.waits) * _STILL_SECONDS_PER_WAIT
            elif name in searches:
                # The line is read after its outline, and may have differed from it just then.
                yield from ((_wait(place), None) for place in self._can_go(name, outline))
                yield from self._break_deadlock(name, now, crowd_at)
        self._changed.clear()

    def _hear(self, name: str) -> None:
        if name not in self._heard:
            self._heard.add(name)
            self._wake()

    def _can_go(self, name: str, outline: Outline) -> list[Place]:
        """Those that now have room, and those that never will and are to be refused."""
        reading, waits = self._reading(name), self._lines[name].waits
        ours = (p for p in reading.line.called(name, reading.room) if _wait(p) in waits)
        found = list(islice(ours, self._most_called))
        if outline.largest > reading.room.at_best and (crowd := self._crowd(name)):
            found += [place for place in crowd.places if place.is_hopeless(crowd.room)]
        return found

    def _break_deadlock(
        self, name: str, now: float, crowd_at: Callable[[str], Crowd | None]
    ) -> Iterator[tuple[Wait, WayOut]]:
        line = self._lines[name]
        may_be_stuck = all(other in self._searches for other in line.waits.values())
        way_out = deadlocks.way_out(name, crowd_at) if may_be_stuck else None
        still = now - line.still_since
        pause = min(max(still, _LEAST_SECONDS_BETWEEN_SEARCHES), _MOST_SECONDS_BETWEEN_SEARCHES)
        if way_out and still < way_out.patience_seconds:
            pause = way_out.patience_seconds - still
        elif way_out and self._outlines([name]).get(name) == line.outline:  # All read at one time.
            yield from (
                (_wait(place), way_out) for place in way_out.places if place.waits_for == name
            )
        self._searches[name] = now + pause

    def _outlines(self, names: list[str]) -> dict[str, Outline]:
        shared = [name for name in names if not _owner(name)]
        found = hold_lines.outlines(self._database, shared) if shared else {}
        for name in filter(_owner, names):
            if run := self._run_of(name):
                found[name] = hold_lines.own_outline(run)
            else:  # It is looked at again once its decision has a verdict.
                self._lines[name].outline = None
                self._searches.pop(name, None)
        return found

    def _reading(self, name: str) -> Reading:
        run = self._run_of(name)
        return places.own_reading(run) if run else meter_table.read(self._database, name).reading

    def _crowd(self, name: str) -> Crowd | None:
        if not _owner(name):
            return Crowd(name, self._reading(name).room, hold_lines.everyone(self._database, name))
        if (run := self._run_of(name)) is None:
            return None
        return Crowd(name, places.own_reading(run).room, list(places.in_own_line(run)))

    def _run_of(self, name: str) -> Run | None:
        cached = self._runs.in_hand.get(_owner(name))
        return cached.tracked.run if cached and cached.tracked and not cached.is_busy else None


def _owner(name: str) -> str:
    """The run whose own budget this is, if any."""
    return name.removeprefix(meters.OWN_COST) if name.startswith(meters.OWN_COST) else ""


def _wait(place: Place) -> Wait:
    return place.run_id, place.number
