"""The pause between large commits, where there is one writer at a time.

A small run takes several commits, one after another. If the pause let in only the first, each of
the others would wait for a large commit of its own. So the pause goes on while others commit.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from ...domain.errors import DatabaseError
from ..database.base import Database

_SLOWEST_POLL_SECONDS = 0.1
"""Of a writer that waits for SQLite's lock. Its pauses grow to half of its wait so far."""
_QUIET_SECONDS = 0.03
_MOST_SECONDS = 0.5


class Gap:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._earliest_end = self._latest_end = 0.0
        self._position: object = None

    @contextmanager
    def earned(self) -> Iterator[None]:
        """The others get at most as long as the commit in this block took."""
        began = time.monotonic()
        yield
        took = (ended := time.monotonic()) - began
        self._earliest_end = ended + min(took / 2, _SLOWEST_POLL_SECONDS)
        self._latest_end = ended + min(took, _MOST_SECONDS)
        self._has_log_grown()

    def wait(self) -> None:
        time.sleep(max(self._earliest_end - time.monotonic(), 0))
        while (left := self._latest_end - time.monotonic()) > 0 and self._has_log_grown():
            time.sleep(min(left, _QUIET_SECONDS))

    def _has_log_grown(self) -> bool:
        before = self._position
        with suppress(DatabaseError):  # The next commit will meet it, and can report it.
            self._position = self._database.fetch("highest_position")
        return self._position != before
