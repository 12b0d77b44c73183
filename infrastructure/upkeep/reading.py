"""Reading much of a database in little memory."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any, NamedTuple

from ...domain.events.base import Event
from .. import mapper, sql
from ..database import Database, Reader, Scan

STATEMENTS = sql.statements(__package__, "statements.sql")

_EVENTS_AT_ONCE = 1000


class Entry(NamedTuple):
    """A row of the log. A large body is absent until the event is asked for."""

    stream_id: str
    version: int
    topic: str
    body: bytes | None
    position: int

    def event(self, reader: Reader) -> Event:
        stream_id, version, topic, body, _ = self
        if body is None:
            rows = reader.fetch("events", id=stream_id, after=version - 1, up_to=version, limit=1)
            body = rows[0][2] if rows else b""
        event: Event = mapper.to_event(stream_id, version, topic, body)
        return event


class Positions(NamedTuple):
    tallied: int
    corrections: int
    last: int


class Moment(Reader):
    """The database as it was at one moment, however long the reading takes."""

    def __init__(self, database: Database, scan: Scan) -> None:
        self.statements = database.statements
        self._cipher = database.cipher
        self._scan = scan
        self.positions = positions(self)  # The first read fixes the moment.
        self.now = database.clock.seconds()

    def query(self, text: str, parameters: dict[str, object]) -> list[Any]:
        return self._cipher.opened(list(self._scan(text, parameters)))

    def rows(self, statement: str, **parameters: object) -> Iterator[Any]:
        for row in self._scan(STATEMENTS[statement], parameters):
            yield self._cipher.opened([row])[0]


def read(reader: Reader, statement: str, **parameters: object) -> list[Any]:
    return reader.query(STATEMENTS[statement], parameters)


def positions(reader: Reader) -> Positions:
    return Positions(*read(reader, "positions")[0])


def stream(reader: Reader, stream_id: str) -> Iterator[Entry]:
    after = 0
    while True:
        rows = read(reader, "stream_events", id=stream_id, after=after, limit=_EVENTS_AT_ONCE)
        yield from map(Entry._make, rows)
        if len(rows) < _EVENTS_AT_ONCE:
            return
        after = rows[-1][1]


def plain(value: Any) -> Any:
    """PostgreSQL has times where SQLite has seconds since 1970."""
    return value.timestamp() if isinstance(value, datetime) else value
