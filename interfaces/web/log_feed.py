"""Following the log for any number of readers, at the cost of one.

One task reads each new event, writes its record once, and hands it to those who want its type. A
reader who is behind, from the start or by being slow, reads by itself until it has caught up.
"""

import asyncio
import json
from collections import defaultdict
from collections.abc import AsyncGenerator, Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from fastapi.concurrency import run_in_threadpool

from ...application.history.event_formats import json_record
from ...application.history.event_stream import EventStream, LoggedEvent
from ...application.runtime import Runtime
from ...domain.errors import ReinsError
from ...domain.events import RUN_EVENT_TYPES
from ...infrastructure.event_log import paging

_POLL_SECONDS = 0.1
_BUSY_POLL_SECONDS = 0.05
_FAR_BEHIND = 1000
_READS_AT_ONCE = 4
_MAX_STRETCH_BYTES = 4 * 2**20
_MAX_UNSENT_BYTES = 4 * _MAX_STRETCH_BYTES

Answer = TypeVar("Answer")


class Record(NamedTuple):
    position: int
    type: str
    json: str


class Cursor:
    """Reads the log in stretches of a bounded size. Its calls block."""

    def __init__(self, runtime: Runtime, after: int, types: list[str] | None) -> None:
        self.stream = EventStream(runtime, after, types, follow=True)
        self.types = frozenset(types or RUN_EVENT_TYPES)
        self.position = after
        """Where to go on from. Events of other types move it too."""
        self._rest: Iterator[LoggedEvent] | None = None

    def read(self, most: int | None = None) -> list[Record]:
        page, self._rest = self._rest or self.stream.next_page() or iter(()), None
        records, size = list[Record](), 0
        for event in page:
            records.append(Record(event.position, event.type, json.dumps(json_record(event))))
            size += len(records[-1].json)
            if len(records) == most or size > _MAX_STRETCH_BYTES:
                self._rest, self.position = page, event.position
                return records
        self.position = self.stream.pager.position
        return records

    def skip_to(self, position: int) -> None:
        if position > self.position:
            self.position = self.stream.pager.position = position
            self._rest = None


@dataclass(eq=False)
class _Follower:
    types: frozenset[str]
    news: asyncio.Event = field(default_factory=asyncio.Event)
    joined_at: int | None = None
    """It is handed every event after this position."""
    left_at: int | None = None
    """It was handed none after this position."""
    unsent: list[Record] = field(default_factory=list)
    unsent_bytes: int = 0


class LogFeed:
    """For one event loop."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._turns = asyncio.Semaphore(_READS_AT_ONCE)
        self._joining: set[_Follower] = set()
        self._by_type: defaultdict[str, set[_Follower]] = defaultdict(set)
        self._task: asyncio.Task[None] | None = None

    async def in_turn(self, read: Callable[[], Answer]) -> Answer:
        """Readers share a few threads, and so a few connections."""
        async with self._turns:
            return await run_in_threadpool(read)

    async def rest(self, cursor: Cursor) -> AsyncGenerator[list[Record], None]:
        """As far as the log reaches now."""
        async for records in self._up_to(cursor, await self._last_position()):
            yield records

    async def _last_position(self) -> int:
        return await self.in_turn(lambda: paging.last_position(self._runtime.database))

    async def _up_to(self, cursor: Cursor, end: int) -> AsyncGenerator[list[Record], None]:
        cursor.stream.pager.end = end
        while (before := cursor.position) < end:
            yield await self.in_turn(cursor.read)
            if cursor.position == before and cursor.stream.pager.pause:
                break  # The last ones have been purged.

    async def follow(self, cursor: Cursor) -> AsyncGenerator[list[Record], None]:
        while True:
            follower = _Follower(cursor.types)
            try:
                async for records in self._follow_as(follower, cursor):
                    yield records
            finally:
                self._remove(follower)

    async def _follow_as(
        self, follower: _Follower, cursor: Cursor
    ) -> AsyncGenerator[list[Record], None]:
        self._joining.add(follower)
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._feed())
        await follower.news.wait()
        if follower.joined_at is None:  # The feed could not begin, and this reader is told why.
            yield await self.in_turn(cursor.read)
            return
        async for records in self._up_to(cursor, follower.joined_at):
            yield records
        while follower.unsent or follower.left_at is None:
            await follower.news.wait()
            follower.news.clear()
            records, follower.unsent, follower.unsent_bytes = follower.unsent, [], 0
            yield [record for record in records if record.position > cursor.position]
        cursor.skip_to(follower.left_at)

    async def _feed(self) -> None:
        """After an error each reader goes on by itself, and meets it only if it concerns them."""
        position = 0
        try:
            position = await self._last_position()
            cursor = Cursor(self._runtime, position, None)
            while self._admit(position):
                cursor.stream.want(self._by_type)
                records = await self.in_turn(cursor.read)
                self._hand_out(records, position)
                moved, position = cursor.position - position, cursor.position
                if moved < _FAR_BEHIND:
                    await asyncio.sleep(_BUSY_POLL_SECONDS if moved else _POLL_SECONDS)
        except ReinsError:
            await asyncio.sleep(_POLL_SECONDS)
        finally:
            for follower in self._joining.union(*self._by_type.values()):
                self._leave_behind(follower, position)

    def _admit(self, position: int) -> bool:
        """Returns whether anybody follows."""
        while self._joining:
            follower = self._joining.pop()
            follower.joined_at = position
            follower.news.set()
            for name in follower.types:
                self._by_type[name].add(follower)
        return bool(self._by_type)

    def _hand_out(self, records: list[Record], after: int) -> None:
        for record in records:
            for follower in tuple(self._by_type.get(record.type, ())):
                if follower.unsent_bytes > _MAX_UNSENT_BYTES:
                    self._leave_behind(follower, after)
                else:
                    follower.unsent.append(record)
                    follower.unsent_bytes += len(record.json)
                    follower.news.set()
            after = record.position

    def _leave_behind(self, follower: _Follower, position: int) -> None:
        self._remove(follower)
        follower.left_at = position
        follower.news.set()

    def _remove(self, follower: _Follower) -> None:
        self._joining.discard(follower)
        for name in follower.types & self._by_type.keys():
            self._by_type[name].discard(follower)
            if not self._by_type[name]:
                del self._by_type[name]
