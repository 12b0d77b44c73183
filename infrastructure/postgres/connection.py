"""A connection that runs our statements, whose parameters are written `:name`."""

from functools import cached_property, lru_cache
from typing import Any

import psycopg

from ..sql import with_placeholders

_MAX_CURSORS = 32


class Connection(psycopg.Connection[Any]):
    def fetch(self, text: str, parameters: dict[str, object]) -> list[Any]:
        # A cursor that is given the same statement again keeps its adapters, which saves a fifth.
        cursor = self._cursor_for(text).execute(with_placeholders(text), parameters)
        rows = cursor.fetchall() if cursor.rownumber is not None else []
        if cursor.pgresult:
            cursor.pgresult.clear()
        return rows

    @cached_property
    def _cursor_for(self) -> Any:
        return lru_cache(_MAX_CURSORS)(lambda _text: self.cursor(binary=True))
