"""A reader, as the thread that reads for it knows it."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Container, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from queue import SimpleQueue
from typing import NamedTuple, Protocol, TypeAlias

from ...domain.errors import ReinsError
from ...domain.run.aggregate import Run
from ...infrastructure.chunks import reading
from ...infrastructure.database.base import Database
from .cursor import Chunk, Cursor

EVERY_VISIT = range(1, 2**62)


@dataclass(frozen=True, slots=True)
class Focus:
    """Where a stream's chunks come from, for now."""

    run_id: str
    visits: range | None = EVERY_VISIT
    """None while a message waits to be taken."""
    is_over: bool = False
    outcome: object = field(default=None, compare=False)
    """What the last event over HTTP says: a run's status, or a message's reply."""
    error: ReinsError | None = field(default=None, compare=False)


class Source(Protocol):
    """A run, or a message."""

    @property
    def notices(self) -> Iterable[str]:
        """Those that concern it, besides its run's."""

    def focus(self, run: Run | None) -> Focus:
        """It is asked at the start, and again whenever the run that it named has changed."""

    def is_still_in_line(self, run: Run, tokens: Callable[[], Container[str] | None]) -> bool:
        """If so, it is not asked for its focus. `tokens` gives those in the run's new events."""


class Batch(NamedTuple):
    chunks: Iterable[Chunk] = ()
    is_last: bool = False
    error: Exception | None = None


Sink: TypeAlias = "SimpleQueue[Batch] | asyncio.Future[Batch]"
"""Where a reader in a thread, or in a coroutine, waits for its next batch."""


@dataclass(eq=False, slots=True)
class Reader:
    source: Source
    cursor: Cursor
    focus: Focus
    sink: "Sink | None" = None
    """Set while it waits for a batch."""
    has_joined: bool = False
    has_left: bool = False
    focused_at: int = 0
    settled_at: int = 0
    """Versions of its run: when its focus was last checked, and when it last had everything."""

    def skip_earlier_steps(self, database: Database) -> None:
        """The reader of a long conversation's latest message need not go through the rest.

        One who resumes is there already, and would skip the reset of what it has been shown.
        """
        visits = self.focus.visits
        if visits and visits.start > EVERY_VISIT.start and not self.cursor.number:
            self.cursor.skip_to(
                reading.number_before(database, self.focus.run_id, visits.start - 1)
            )


def deliver(batches: dict[Reader, Batch]) -> None:
    """Each event loop is woken once."""
    by_loop = defaultdict(list)
    for reader, batch in batches.items():
        sink, reader.sink = reader.sink, None
        if isinstance(sink, asyncio.Future):
            by_loop[sink.get_loop()].append((sink, batch))
        elif sink is not None:
            sink.put(batch)
    for loop, pairs in by_loop.items():
        with suppress(RuntimeError):  # The loop has been closed.
            loop.call_soon_threadsafe(_resolve, pairs)


def _resolve(pairs: list[tuple[asyncio.Future[Batch], Batch]]) -> None:
    for future, batch in pairs:
        if not future.done():
            future.set_result(batch)
