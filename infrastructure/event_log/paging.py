"""The one pager over the log. It reads in order, in pages that are bounded in events and in bytes.

A gap between positions may be a commit that is still under way. It is passed only once
`last_position` has said that nothing more can appear there.
"""

from collections.abc import Container, Iterator
from typing import NamedTuple

from ...domain.model import Event
from ..database import sql
from ..database.base import Reader
from . import mapper

_MAX_PAGE_EVENTS = 2_000
_MAX_PAGE_BYTES = 4 * 2**20
_EVENTS_OF_A_STREAM_AT_ONCE = 1000
_QUICKEST_POLL_SECONDS = 0.01
_SLOWEST_POLL_SECONDS = 0.25

_STATEMENTS = sql.statements(__package__, "paging.sql")


class Entry(NamedTuple):
    """A row of the log."""

    stream_id: str
    version: int
    topic: str
    body: bytes | None
    """Where whole streams are read, a large one is absent until the event is asked for."""
    position: int
    workflow: str | None = None
    """From the run list, if that was read and has the stream."""

    def event(self, reader: Reader) -> Event:
        stream_id, version, topic, body = self[:4]
        if body is None:
            rows = reader.fetch("events", id=stream_id, after=version - 1, up_to=version, limit=1)
            body = rows[0][2] if rows else b""
        event: Event = mapper.to_event(stream_id, version, topic, body)
        return event


class Pager:
    def __init__(self, reader: Reader, after: int, end: int | None = None) -> None:
        self.position = after
        """How far the pages that have been read reach."""
        self.end = end
        self.pause = 0.0
        """How long a follower should wait before its next page. It is 0 while the log moves."""
        self._reader = reader
        self._settled = 0

    def next_page(self, most: int = _MAX_PAGE_EVENTS, unwanted: Container[str] = ()) -> list[Entry]:
        """A page that has only `unwanted` topics is passed over, and comes back empty."""
        after, size, is_wanted = self.position, 0, False
        up_to = after
        for position, length, topic in self._sizes(min(most, _MAX_PAGE_EVENTS)):
            if size >= _MAX_PAGE_BYTES or (self.end is not None and position > self.end):
                break
            up_to, size = position, size + length
            is_wanted = is_wanted or topic not in unwanted
        if up_to == after:
            self.pause = min(2 * self.pause + _QUICKEST_POLL_SECONDS, _SLOWEST_POLL_SECONDS)
            return []
        span: dict[str, object] = {"after": after, "up_to": up_to}
        rows = self._reader.query(_STATEMENTS["page"], span) if is_wanted else []
        self.position, self.pause = up_to, 0.0
        return [Entry(*row) for row in rows]

    def _sizes(self, limit: int) -> list[tuple[int, int, str]]:
        wanted: dict[str, object] = {"after": self.position, "limit": limit}
        rows = self._reader.query(_STATEMENTS["sizes"], wanted)
        if rows and rows[-1][0] > max(self.position + len(rows), self._settled):
            self._settled = last_position(self._reader)
            rows = self._reader.query(_STATEMENTS["sizes"], wanted)
            return [row for row in rows if row[0] <= self._settled]
        return rows


def last_position(reader: Reader) -> int:
    """Every event up to it can be read now, and no other will ever appear below it."""
    return reader.fetch("last_position")[0][0] or 0


def stream(reader: Reader, stream_id: str, after: int = 0, topic: str = "") -> Iterator[Entry]:
    """One stream's rows, or those with one topic, in little memory however long it is."""
    wanted: dict[str, object] = {
        "id": stream_id,
        "after": after,
        "topic": topic,
        "limit": _EVENTS_OF_A_STREAM_AT_ONCE,
    }
    while True:
        rows = reader.query(_STATEMENTS["stream_events"], wanted)
        yield from (Entry(*row) for row in rows)
        if len(rows) < _EVENTS_OF_A_STREAM_AT_ONCE:
            return
        wanted["after"] = rows[-1][1]
