"""A user's own connection, inside their transaction, read as if it were ours.

Even reads go through it: it sees what that transaction has posted, and on SQLite it may hold the
only write lock.
"""

from typing import Any

from ..domain.errors import ArgumentError
from . import drivers
from .database import Database, Reader


class Borrowed(Reader):
    def __init__(self, own: Database, connection: object) -> None:
        self.statements = own.statements
        self._cipher = own.cipher
        dialect, self._fetch = drivers.adapted(connection)
        if dialect != own.dialect or not own.admit(self._fetch):
            raise ArgumentError(f"connection= must be on the app's database, {own.location}.")

    def query(self, text: str, parameters: dict[str, object]) -> list[Any]:
        return self._cipher.opened(self._fetch(text, parameters))
