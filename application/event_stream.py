"""Every run's events as one stream, in the order that they were committed."""

import asyncio
import time
from collections.abc import AsyncIterator, Generator, Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from ..domain import arguments
from ..domain.errors import ArgumentError, DatabaseError, RunNotFoundError
from ..domain.events import EVENT_TYPES, RUN_EVENT_TYPES
from ..domain.events.base import RunEvent
from ..infrastructure import log_pages, mapper
from .core import Core

_QUICKEST_POLL_SECONDS = 0.01
_SLOWEST_POLL_SECONDS = 0.25


@dataclass(frozen=True, slots=True)
class LoggedEvent:
    """An event and its place in the log. The event's own fields can be read from this too."""

    position: int
    workflow: str
    event: RunEvent

    @property
    def run_id(self) -> str:
        return self.event.originator_id

    @property
    def type(self) -> str:
        return self.event.type

    @property
    def version(self) -> int:
        return self.event.version

    @property
    def timestamp(self) -> datetime:
        return self.event.timestamp

    def __getattr__(self, name: str) -> Any:
        if name == "event" or name.startswith("_"):  # Copying and pickling ask an empty instance.
            raise AttributeError(name)
        return getattr(self.event, name)


class EventStream:
    """Read it with `for` or `async for`. Awaiting it gives a list."""

    def __init__(self, app: Core, after: int, types: Iterable[str] | None, follow: bool) -> None:
        self._store, self._inbox = app._store, app._inbox
        self.position = arguments.count(after, "after", least=0)
        """How far the pages that have been read reach."""
        self._unwanted = _unwanted_topics(types)
        self._follow = follow
        self._end: int | None = None
        self._pause = 0.0

    def __iter__(self) -> Iterator[LoggedEvent]:
        for page in self.pages():
            yield from page

    def pages(self) -> Iterator[Iterator[LoggedEvent]]:
        """The events in the groups that they are read in, for a consumer that flushes."""
        while (page := self._next_page()) is not None:
            yield page
            time.sleep(self._pause)

    async def __aiter__(self) -> AsyncIterator[LoggedEvent]:
        while (page := await asyncio.to_thread(self._next_page)) is not None:
            for event in page:
                yield event
            await asyncio.sleep(self._pause)

    def __await__(self) -> Generator[Any, None, list[LoggedEvent]]:
        if self._follow:
            raise ArgumentError("A stream that is followed never ends. Read it with `async for`.")
        return asyncio.to_thread(list[LoggedEvent], self).__await__()

    def _next_page(self) -> Iterator[LoggedEvent] | None:
        database, after = self._store.database, self.position
        if self._end is None:
            self._inbox.absorb_all()
        if not self._follow and self._end is None:  # Or busy writers could keep it going for ever.
            self._end = log_pages.last_position(database)
        entries, self.position = log_pages.page(database, after, self._end)
        if self.position > after:
            self._pause = 0
        elif self._follow:
            self._pause = min(2 * self._pause + _QUICKEST_POLL_SECONDS, _SLOWEST_POLL_SECONDS)
        else:
            return None
        # Each is decoded when it is reached, so a damaged one keeps back none before it.
        return (self._logged(entry) for entry in entries if entry.row.topic not in self._unwanted)

    def _logged(self, entry: log_pages.Entry) -> LoggedEvent:
        try:
            event = mapper.to_event(*entry.row)
            name = entry.workflow or self._store.runs.replay(entry.row.stream_id, 1).definition.name
        except (mapper.DamagedStreamError, RunNotFoundError) as error:
            advice = f"To pass over it, go on after the position {entry.position}."
            raise DatabaseError(f"{str(error).rstrip('.')}. {advice}") from error
        return LoggedEvent(entry.position, name, event)


class Streaming(Core):
    def events(
        self, after: int = 0, types: Iterable[str] | None = None, follow: bool = False
    ) -> Iterator[LoggedEvent]:
        """The events past the position `after`, of all runs. `follow` then waits for more."""
        return iter(EventStream(self, after, types, follow))


def _unwanted_topics(types: Iterable[str] | None) -> set[str]:
    """A topic that is not known is not among them, since it may be a damaged one that is wanted."""
    known = tuple(RUN_EVENT_TYPES)
    names = known if types is None else [types] if isinstance(types, str) else types
    if not isinstance(names, Iterable):
        raise ArgumentError(f"types must be a list of names, not {arguments.shown(names)}.")
    wanted = {arguments.choice(name, "A type", known) for name in names}
    return {kind.TOPIC for kind in EVENT_TYPES if kind.__name__ not in wanted}
