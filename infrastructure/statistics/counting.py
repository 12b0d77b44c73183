"""Counting the log into the tallies and the ledger, a stretch at a time, behind the workers.

Any number of processes may do this at once. A stretch's sums and the new position are stored
together, and only if the position has not moved, so each event is counted exactly once.
"""

import time
from collections.abc import Callable
from functools import cache
from itertools import takewhile
from typing import NamedTuple, cast

from pydantic import TypeAdapter, ValidationError

from ...domain.budgets.budget import TREE_LIMITS
from ...domain.errors import DamagedStreamError, WorkflowNotFoundError
from ...domain.events import RUN_EVENT_TYPES
from ...domain.events.lifecycle import Dispatched
from ...domain.events.settings import PurgeReversed, RunsPurged
from ...domain.model import Event
from ...domain.run.aggregate import RunEvent
from ..database.base import Database, Reader
from ..database.writes import Row
from ..event_log import paging
from ..event_log.paging import Entry
from ..event_log.reader import LogReader
from ..ledger import postings, purged
from ..ledger.postings import Book
from ..logger import logger
from ..projections import run_list
from ..store import Store
from .tallies import Tallies, from_rows, storable
from .trails import Trail

TRAIL_LIMITS = (
    *("max_transitions", "max_cost_units", "max_started_workflows", "max_state_bytes"),
    *TREE_LIMITS,
)
"""In the order of their columns."""

_EVENTS_PER_PAGE = 1000
_PAGES_PER_STRETCH = 10
"""A run that begins and ends within a stretch needs no trail, and its charges are stored once."""
_RUN_TOPICS = {kind.TOPIC for kind in RUN_EVENT_TYPES.values()}
_PURGE_TOPICS = {RunsPurged.TOPIC, PurgeReversed.TOPIC}


class Positions(NamedTuple):
    tallied: int
    corrections: int
    last: int


def positions(reader: Reader) -> Positions:
    return Positions(*reader.fetch("tally_positions")[0])


def recount_end(reader: Reader) -> int:
    """The tallies had the events up to here before there was a ledger, so they skip them."""
    return int(reader.fetch("recount_end")[0][0])


def lag(store: Store) -> int:
    """How many positions of the log have yet to be counted."""
    tallied, _, last = positions(store.database)
    return max(last - tallied, 0)


def catch_up(
    store: Store,
    seconds: float = float("inf"),
    progress: Callable[[int, int], object] = lambda done, total: None,
) -> bool:
    """Count up to the log's present end, or a page at least, and say whether that was reached."""
    give_up_at = time.monotonic() + seconds

    def is_late() -> bool:
        return time.monotonic() >= give_up_at

    start, _, end = positions(store.database)
    tallied = start
    while tallied < end:
        tallied = _count_stretch(store, tallied, end, is_late) or positions(store.database).tallied
        progress(min(tallied, end) - start, end - start)
        if is_late():
            break
    return tallied >= end


def count_unless_beaten(store: Store, is_stopped: Callable[[], bool]) -> None:
    """Count up to the log's present end, but leave that to any follower who gets ahead."""
    tallied, _, end = positions(store.database)
    while tallied < end and not is_stopped():
        tallied = _count_stretch(store, tallied, end, is_stopped) or end


def unstored_charges(database: Database, reader: Reader, after: int) -> Book:
    """Those of the log's events after this position, for a process that cannot store them."""
    count, pager = _Count(database, LogReader(reader)), paging.Pager(reader, after)
    while not pager.pause:
        count.add_page(pager)
        count.trails = {**count.open_trails()}
    return count.book


def trail_row(run_id: str, trail: Trail) -> Row:
    return {
        "run_id": run_id,
        "version": trail.version,
        "started_workflows": trail.started_workflows,
        "state_bytes": trail.state_bytes,
        **{limit: trail.limits.get(limit) for limit in TRAIL_LIMITS},
        "trail": _adapter().dump_json(trail, exclude_defaults=True).decode(),
    }


def read_trail(stored: str) -> Trail | None:
    """One that is damaged, or in an older form, is made again at its run's next event."""
    try:
        return _adapter().validate_json(stored)
    except ValidationError:
        return None


def tally_rows(tallies: Tallies) -> list[Row]:
    return [tally._asdict() | {"amount": amount} for tally, amount in storable(tallies).items()]


class _Count:
    """What some pages of the log add."""

    def __init__(self, database: Database, log: LogReader, recounted: int = 0) -> None:
        """The tallies have the events up to the position `recounted` already."""
        self.tallies = Tallies()
        self.book = Book()
        self.tombstones: list[Row] = []
        self.tags: list[Row] = []
        self.trails: dict[str, Trail | None] = {}
        self._database = database
        self._log = log
        self._recounted = recounted

    def add_page(self, pager: paging.Pager) -> None:
        trails, after = self.trails, pager.position
        entries = pager.next_page(_EVENTS_PER_PAGE)
        stored = dict(self._log.reader.fetch("trails", after=after, up_to=pager.position))
        for entry in entries:
            if entry.topic in _RUN_TOPICS:
                if (run_id := entry.stream_id) not in trails:
                    trails[run_id] = self._recall(entry, stored.get(run_id))
                tallies = self.tallies if entry.position > self._recounted else Tallies()
                trails[run_id] = self._follow(trails[run_id], entry, tallies, self.book)
                if entry.version == 1 and (begun := trails[run_id]):
                    self._add_budget_tags(entry, begun)
            elif entry.topic in _PURGE_TOPICS:
                self._add_purge(self._event(entry))

    def open_trails(self) -> dict[str, Trail]:
        return {run_id: t for run_id, t in self.trails.items() if t and not t.has_ended}

    def _add_budget_tags(self, first: Entry, trail: Trail) -> None:
        event = self._event(first) if trail.shared_budgets or trail.copied_up_to else None
        if type(event) is Dispatched:
            self.tags += run_list.budget_tags(event)

    def _add_purge(self, event: Event | None) -> None:
        if isinstance(event, RunsPurged | PurgeReversed) and purged.is_followed(event):
            self.book.add(purged.book_of(event))
            self.tombstones += purged.index_rows(event)
        if isinstance(event, PurgeReversed):
            self.tallies.update(from_rows(event.tallies))

    def _recall(self, entry: Entry, stored: str | None) -> Trail | None:
        """The trail just before this event. An ended run keeps none, and may yet be retried."""
        if entry.version == 1:
            return None
        if stored and (kept := read_trail(stored)) and kept.version == entry.version - 1:
            return kept
        trail, entries = None, paging.stream(self._log.reader, entry.stream_id)
        for earlier in takewhile(lambda earlier: earlier.version < entry.version, entries):
            trail = self._follow(trail, earlier, Tallies(), Book())
        return trail

    def _follow(
        self, trail: Trail | None, entry: Entry, tallies: Tallies, book: Book
    ) -> Trail | None:
        # The topic says that it is a run's, and pydantic makes `isinstance` slow.
        event = cast("RunEvent | None", self._event(entry))
        if type(event) is Dispatched:
            trail = Trail.before(event, self._log.definition(event.definition_hash))
        if trail and event:
            trail.follow(event, tallies, book)
        return trail

    def _event(self, entry: Entry) -> Event | None:
        """A damaged event is passed over, or it would hold up the figures of every run."""
        try:
            event = entry.event(self._log.reader)
            if type(event) is Dispatched:
                self._log.definition(event.definition_hash)
        except (DamagedStreamError, WorkflowNotFoundError) as error:
            self._database.cipher.require_keys()  # Or it was encrypted since we connected.
            message = "An event of run %s is left out of the tallies: %s"
            logger.error(message, entry.stream_id, error)
            return None
        return event


def _count_stretch(store: Store, after: int, end: int, must_stop: Callable[[], bool]) -> int | None:
    """The new position, unless another follower got there first."""
    database = store.database
    count = _Count(database, store, 0 if database.is_old() else recount_end(database))
    count.add_page(pager := paging.Pager(database, after))
    for _ in range(_PAGES_PER_STRETCH - 1):
        if pager.position >= end or pager.pause or must_stop():
            break
        if positions(database).tallied != after:
            return None
        count.add_page(pager)
    book, trails = count.book, count.open_trails()
    sections: dict[str, list[Row]] = {
        "position": [{"after": after, "up_to": pager.position}],
        "tallies": tally_rows(count.tallies),
        "charges": book.blocks(),
        "usage": postings.sum_rows(book.sums()),
        "terms": [{"digest": digest, "body": body} for digest, body in book.terms().items()],
        "accounts": book.facets(),
        "tombstones": count.tombstones,
        "tags": count.tags,
        "trails": [trail_row(run_id, trail) for run_id, trail in trails.items()],
        # Not only those that were read: a crash may have undone the page before, till just now.
        "stray_trails": [{"run_id": run_id} for run_id in count.trails.keys() - trails.keys()],
    }
    is_done = database.patiently(lambda: database.maintain("tally", sections))
    return pager.position if is_done else None


@cache
def _adapter() -> TypeAdapter[Trail]:
    return TypeAdapter(Trail)
