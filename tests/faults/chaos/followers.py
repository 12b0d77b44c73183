"""Readers of the event stream, whose record of what they saw is held against the final log."""

import time
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from contextlib import suppress
from zlib import crc32

from reins import DatabaseUnavailableError, LoggedEvent, Reins

from .ledger import Pen

EVENTS_PER_NOTE = 50


def follow(app: Reins, pen: Pen, cursor) -> None:
    """It keeps to the log's very end. One that is killed goes on from its last note."""
    while True:
        after, seen = cursor.value, []
        with suppress(DatabaseUnavailableError):
            for logged in app.events(after=after, follow=True):
                seen.append(logged)
                if len(seen) == EVENTS_PER_NOTE:
                    pen.note("followed", after, logged.position, _digest(seen))
                    cursor.value = after = logged.position
                    seen = []
        time.sleep(0.05)


def breaches(log: list[LoggedEvent], notes: list[list[int]]) -> Iterator[str]:
    positions = [logged.position for logged in log]
    if not notes:
        yield "no reader saw anything"
    for after, last, digest in notes:
        stretch = log[bisect_right(positions, after) : bisect_right(positions, last)]
        if _digest(stretch) != digest:
            yield f"it saw {EVENTS_PER_NOTE} from {after} to {last}, not the log's {len(stretch)}"


def _digest(events: Iterable[LoggedEvent]) -> int:
    return crc32(repr([(e.position, e.run_id, e.version, e.timestamp) for e in events]).encode())
