"""Reading the whole database as it was at one moment, in little memory."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from ..database import migrations, sql
from ..database.base import Database, Reader, Scan
from ..event_log import paging
from ..event_log.paging import Entry
from ..statistics import counting

STATEMENTS = sql.statements(__package__, "statements.sql")

_STREAMS_AT_ONCE = 40
_EVENTS_AT_ONCE = 1000


class Moment(Reader):
    """The database as it was at one moment, however long the reading takes."""

    def __init__(self, database: Database, scan: Scan) -> None:
        self.statements = database.statements
        self.cipher = database.cipher
        self._scan_as_given = scan
        self.is_behind = database.is_old()
        self.positions = counting.positions(self)  # The first read fixes the moment.
        self.recount_end = 0 if self.is_behind else counting.recount_end(self)
        self.now = database.clock.seconds()

    def query(self, text: str, parameters: dict[str, object]) -> list[Any]:
        return self.cipher.opened(list(self._scan(text, parameters)))

    def rows(self, statement: str, **parameters: object) -> Iterator[Any]:
        stand_in = self.is_behind and STATEMENTS.get(f"{statement}.behind")
        for row in self._scan(stand_in or STATEMENTS[statement], parameters):
            yield self.cipher.opened([row])[0]

    def _scan(self, text: str, parameters: dict[str, object]) -> Iterator[Any]:
        stored = migrations.with_first_names(text) if self.is_behind else text
        return self._scan_as_given(stored, parameters)


def read(reader: Reader, statement: str, **parameters: object) -> list[Any]:
    return reader.query(STATEMENTS[statement], parameters)


def streams(reader: Reader, stream_ids: Sequence[str]) -> Iterator[Iterable[Entry]]:
    """The rows of each. Short ones are read together, which saves a round trip for each."""
    for first in range(0, len(stream_ids), _STREAMS_AT_ONCE):
        batch = stream_ids[first : first + _STREAMS_AT_ONCE]
        named = {f"id{at}": stream_id for at, stream_id in enumerate(batch)}
        text = STATEMENTS["events_of_several"].format(ids=", ".join(f":{name}" for name in named))
        rows, found = (
            reader.query(text, {**named, "limit": _EVENTS_AT_ONCE}),
            dict[str, list[Entry]](),
        )
        for row in rows:
            found.setdefault(row[0], []).append(Entry(*row))
        if len(rows) == _EVENTS_AT_ONCE:
            del found[rows[-1][0]]  # It may have been cut short.
        yield from (found.get(each) or paging.stream(reader, each) for each in batch)
