"""Counting the log into the tallies and the ledger, a page at a time, behind the workers.

Any number of processes may do this at once. A page's sums and the new position are stored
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
from ..database.base import Reader
from ..database.writes import Row
from ..event_log import paging
from ..event_log.paging import Entry
from ..ledger import postings, purged
from ..ledger.postings import Book
from ..logger import logger
from ..projections import run_list
from ..store import Store
from .tallies import Tallies, Trail, from_rows, storable

TRAIL_LIMITS = (
    *("max_transitions", "max_cost_units", "max_started_workflows", "max_state_bytes"),
    *TREE_LIMITS,
)
"""In the order of their columns."""

_EVENTS_PER_PAGE = 1000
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
    start, _, end = positions(store.database)
    tallied = start
    while tallied < end:
        tallied = _count_page(store, tallied) or positions(store.database).tallied
        progress(min(tallied, end) - start, end - start)
        if time.monotonic() >= give_up_at:
            break
    return tallied >= end


def count_unless_beaten(store: Store, is_stopped: Callable[[], bool]) -> None:
    """Count up to the log's present end, but leave that to any follower who gets ahead."""
    tallied, _, end = positions(store.database)
    while tallied < end and not is_stopped():
        tallied = _count_page(store, tallied) or end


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


def _count_page(store: Store, after: int) -> int | None:
    """The new position, unless another follower got there first."""
    database, tallies, pager = store.database, Tallies(), paging.Pager(store.database, after)
    entries = pager.next_page(_EVENTS_PER_PAGE)
    span = {"after": after, "up_to": pager.position}
    stored = dict(database.fetch("trails", **span))
    trails: dict[str, Trail | None] = {}
    tags: list[Row] = []
    book, tombstones = Book(), list[Row]()
    recounted = 0 if database.is_old() else recount_end(database)
    for entry in entries:
        if entry.topic in _RUN_TOPICS:
            if (run_id := entry.stream_id) not in trails:
                trails[run_id] = _recall(store, entry, stored.get(run_id))
            new_tallies = tallies if entry.position > recounted else Tallies()
            trails[run_id] = _follow(store, trails[run_id], entry, new_tallies, book)
            if entry.version == 1 and (begun := trails[run_id]):
                tags += _budget_tags(store, entry, begun)
        elif entry.topic in _PURGE_TOPICS:
            event = _event(store, entry)
            if isinstance(event, RunsPurged | PurgeReversed) and purged.is_followed(event):
                book.add(purged.book_of(event))
                tombstones += purged.index_rows(event)
            if isinstance(event, PurgeReversed):
                tallies.update(from_rows(event.tallies))
    open_trails = {run_id: t for run_id, t in trails.items() if t and not t.has_ended}
    sections = {
        "position": [span],
        "tallies": tally_rows(tallies),
        "charges": book.blocks(),
        "usage": postings.sum_rows(book.sums()),
        "terms": [
            {"digest": digest, "body": database.cipher.seal(body)}
            for digest, body in book.terms().items()
        ],
        "accounts": book.facets(),
        "tombstones": tombstones,
        "tags": tags,
        "trails": [trail_row(run_id, trail) for run_id, trail in open_trails.items()],
        # Not only those that were read: a crash may have undone the page before, till just now.
        "stray_trails": [{"run_id": run_id} for run_id in trails.keys() - open_trails.keys()],
    }
    is_done = database.patiently(lambda: database.maintain("tally", sections))
    return span["up_to"] if is_done else None


def _budget_tags(store: Store, first: Entry, trail: Trail) -> list[Row]:
    event = _event(store, first) if trail.shared_budgets or trail.copied_up_to else None
    return run_list.budget_tags(event) if isinstance(event, Dispatched) else []


def _recall(store: Store, entry: Entry, stored: str | None) -> Trail | None:
    """The trail just before this event. An ended run keeps none, and may yet be retried."""
    if entry.version == 1:
        return None
    if stored and (kept := read_trail(stored)) and kept.version == entry.version - 1:
        return kept
    trail, entries = None, paging.stream(store.database, entry.stream_id)
    for earlier in takewhile(lambda earlier: earlier.version < entry.version, entries):
        trail = _follow(store, trail, earlier, Tallies(), Book())
    return trail


def _follow(
    store: Store, trail: Trail | None, entry: Entry, tallies: Tallies, book: Book
) -> Trail | None:
    # The topic says that it is a run's. Pydantic makes a failing `isinstance` slow.
    event = cast("RunEvent | None", _event(store, entry))
    if type(event) is Dispatched:
        trail = Trail.before(event, store.definition(event.definition_hash))
    if trail and event:
        trail.follow(event, tallies, book)
    return trail


def _event(store: Store, entry: Entry) -> Event | None:
    """A damaged event is passed over, or it would hold up the figures of every run."""
    try:
        event = entry.event(store.database)
        if type(event) is Dispatched:
            store.definition(event.definition_hash)
    except (DamagedStreamError, WorkflowNotFoundError) as error:
        store.database.cipher.require_keys()  # Or it was encrypted since we connected.
        logger.error("An event of run %s is left out of the tallies: %s", entry.stream_id, error)
        return None
    return event


@cache
def _adapter() -> TypeAdapter[Trail]:
    return TypeAdapter(Trail)
