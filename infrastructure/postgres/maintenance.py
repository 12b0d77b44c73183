"""Maintenance on PostgreSQL. Each routine is a procedure in `maintenance.sql`."""

from collections.abc import Callable, Iterator
from itertools import count
from typing import Any

from pydantic_core import to_json

from ..database.base import Result, Scan
from ..database.keys import Key
from ..database.sql import with_placeholders
from ..database.writes import Row
from .connection import Connection
from .rekeying import guarded

_ROWS_AT_ONCE = 1000


def maintain(
    connection: Connection, routine: str, sections: dict[str, list[Row]], key: Key | None
) -> bool:
    document = to_json(sections, bytes_mode="hex").decode()
    text = f"CALL reins_try_{routine}(CAST(:document AS jsonb), NULL)"
    return bool(connection.fetch(guarded(text, key), {"document": document})[0][0])


def at_one_moment(connection: Connection, action: Callable[[Scan], Result]) -> Result:
    numbers = count()

    def scan(text: str, parameters: dict[str, object]) -> Iterator[Any]:
        with connection.cursor(f"reins_{next(numbers)}", binary=True) as cursor:
            cursor.itersize = _ROWS_AT_ONCE
            yield from cursor.execute(with_placeholders(text), parameters)

    with connection.transaction():
        connection.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
        return action(scan)
