"""Every run's events as one stream, in the order that they were committed."""

import asyncio
import time
from collections.abc import AsyncIterator, Generator, Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from ...domain import arguments
from ...domain.errors import ArgumentError, DamagedStreamError, DatabaseError, RunNotFoundError
from ...domain.events import EVENT_TYPES, RUN_EVENT_TYPES
from ...domain.run.aggregate import RunEvent
from ...infrastructure.event_log import mapper, paging
from ...infrastructure.event_log.whole_events import WholeEvents
from ..runtime import Runtime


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

    def __init__(
        self, runtime: Runtime, after: int, types: Iterable[str] | None, follow: bool
    ) -> None:
        self._store, self._inbox = runtime.store, runtime.inbox
        self.pager = paging.Pager(runtime.database, arguments.count(after, "after", least=0))
        self.want(types)
        self._follow = follow
        self._whole = WholeEvents(runtime.store.runs)

    def want(self, types: Iterable[str] | None) -> None:
        self._unwanted = _unwanted_topics(types)

    def __iter__(self) -> Iterator[LoggedEvent]:
        for page in self.pages():
            yield from page

    def pages(self) -> Iterator[Iterator[LoggedEvent]]:
        """The events in the groups that they are read in, for a consumer that flushes."""
        while (page := self.next_page()) is not None:
            yield page
            time.sleep(self.pager.pause)

    async def __aiter__(self) -> AsyncIterator[LoggedEvent]:
        while (page := await asyncio.to_thread(self.next_page)) is not None:
            for event in page:
                yield event
            await asyncio.sleep(self.pager.pause)

    def __await__(self) -> Generator[Any, None, list[LoggedEvent]]:
        if self._follow:
            raise ArgumentError("A stream that is followed never ends. Read it with `async for`.")
        return asyncio.to_thread(list[LoggedEvent], self).__await__()

    def next_page(self) -> Iterator[LoggedEvent] | None:
        pager = self.pager
        if pager.end is None:
            self._inbox.process_all()
            if not self._follow:  # Or busy writers could keep it going for ever.
                pager.end = paging.last_position(self._store.database)
        entries = pager.next_page(unwanted=self._unwanted)
        if pager.pause and not self._follow:
            return None
        # Each is decoded when it is reached, so a damaged one keeps back none before it.
        return filter(None, (self._logged(e) for e in entries if e.topic not in self._unwanted))

    def _logged(self, entry: paging.Entry) -> LoggedEvent | None:
        try:
            event = self._whole.unless_purged(mapper.to_event(*entry[:3], entry.body or b""))
            name = entry.workflow or self._store.runs.replay(entry.stream_id, 1).definition.name
        except (DamagedStreamError, RunNotFoundError) as error:
            advice = f"To pass over it, go on after the position {entry.position}."
            raise DatabaseError(f"{str(error).rstrip('.')}. {advice}") from error
        return LoggedEvent(entry.position, name, event) if event else None


def _unwanted_topics(types: Iterable[str] | None) -> set[str]:
    """A topic that is not known is not among them, since it may be a damaged one that is wanted."""
    known = tuple(RUN_EVENT_TYPES)
    names = known if types is None else [types] if isinstance(types, str) else types
    if not isinstance(names, Iterable):
        raise ArgumentError(f"types must be a list of names, not {arguments.shown(names)}.")
    wanted = {arguments.choice(name, "A type", known) for name in names}
    return {kind.TOPIC for kind in EVENT_TYPES if kind.__name__ not in wanted}
