"""Reading the whole database as it was at one moment, in little memory."""

from collections.abc import Iterator
from typing import Any

from ..database import sql
from ..database.base import Database, Reader, Scan
from ..statistics import counting

STATEMENTS = sql.statements(__package__, "statements.sql")


class Moment(Reader):
    """The database as it was at one moment, however long the reading takes."""

    def __init__(self, database: Database, scan: Scan) -> None:
        self.statements = database.statements
        self.cipher = database.cipher
        self._scan = scan
        self.is_behind = database.is_behind
        self.positions = counting.positions(self)  # The first read fixes the moment.
        self.recount_end = 0 if self.is_behind else counting.recount_end(self)
        self.now = database.clock.seconds()

    def query(self, text: str, parameters: dict[str, object]) -> list[Any]:
        return self.cipher.opened(list(self._scan(text, parameters)))

    def rows(self, statement: str, **parameters: object) -> Iterator[Any]:
        stand_in = self.is_behind and STATEMENTS.get(f"{statement}.behind")
        for row in self._scan(stand_in or STATEMENTS[statement], parameters):
            yield self.cipher.opened([row])[0]


def read(reader: Reader, statement: str, **parameters: object) -> list[Any]:
    return reader.query(STATEMENTS[statement], parameters)
