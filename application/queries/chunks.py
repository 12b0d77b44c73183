"""Following a run's stream, or one message's part of it, in a thread or in a coroutine."""

import asyncio
from collections.abc import (
    AsyncGenerator,
    Awaitable,
    Callable,
    Container,
    Generator,
    Iterable,
    Iterator,
)
from contextlib import aclosing, closing
from copy import copy
from queue import SimpleQueue
from typing import Any, Self

from ...domain import arguments
from ...domain.run.aggregate import Run
from ...domain.values import codec, ids
from ...domain.values.receipts import is_receipt
from ...infrastructure.projections import receipt_table
from ..runtime import Runtime
from ..streams.cursor import Chunk, Cursor
from ..streams.readers import EVERY_VISIT, Batch, Focus, Reader, Source
from .replies import ReceiptWatch


class ChunkStream:
    """An async iterator. Awaiting it gives a list, once the stream has ended."""

    def __init__(self, runtime: Runtime, source: object, after: int) -> None:
        self._followers, self._database = runtime.followers, runtime.database
        self._after = arguments.count(after, "after", least=0)
        self._source: Source = (_Answer if is_receipt(source) else _WholeRun)(runtime, source)
        self._chunks: AsyncGenerator[Chunk, None] | None = None

    def __iter__(self) -> Iterator[Chunk]:
        with closing(self.batches(self.begin())) as batches:
            for batch in batches:
                yield from batch

    def __aiter__(self) -> Self:
        return self

    def __anext__(self) -> Awaitable[Chunk]:
        self._chunks = self._chunks or _each(copy(self))  # A cycle would put off its closing.
        return anext(self._chunks)

    async def aclose(self) -> None:
        if self._chunks:
            await self._chunks.aclose()

    def __await__(self) -> Generator[Any, None, list[Chunk]]:
        return self._listed().__await__()

    def begin(self) -> Reader:
        """Raises if there is no such run or message."""
        reader = Reader(self._source, Cursor(self._after), self._source.focus(None))
        reader.skip_earlier_steps(self._database)
        return reader

    def batches(self, reader: Reader) -> Generator[Iterable[Chunk], None, None]:
        """The chunks in the groups that they are read in, for a consumer that flushes."""
        sink: SimpleQueue[Batch] = SimpleQueue()
        batch = Batch()
        try:
            while not batch.is_last:
                self._followers.ask(reader, sink)
                yield _chunks_of(batch := sink.get())
        finally:
            self._followers.leave(reader)
        if reader.focus.error:
            raise reader.focus.error

    async def batches_async(self, reader: Reader) -> AsyncGenerator[Iterable[Chunk], None]:
        loop, batch = asyncio.get_running_loop(), Batch()
        try:
            while not batch.is_last:
                self._followers.ask(reader, sink := loop.create_future())
                yield _chunks_of(batch := await sink)
        finally:
            self._followers.leave(reader)
        if reader.focus.error:
            raise reader.focus.error

    async def _listed(self) -> list[Chunk]:
        return [chunk async for chunk in self]


async def _each(stream: ChunkStream) -> AsyncGenerator[Chunk, None]:
    async with aclosing(stream.batches_async(await asyncio.to_thread(stream.begin))) as batches:
        async for batch in batches:
            for chunk in batch:
                yield chunk


def _chunks_of(batch: Batch) -> Iterable[Chunk]:
    if batch.error:
        raise batch.error
    return batch.chunks


class _WholeRun:
    notices = ()

    def __init__(self, runtime: Runtime, run_id: object) -> None:
        self._inbox = runtime.inbox
        self._run_id = ids.run_id(run_id)

    def focus(self, run: Run | None) -> Focus:
        run = run or self._inbox.load(self._run_id).run
        return Focus(run.id, is_over=run.has_ended, outcome={"status": run.status})

    def is_still_in_line(self, *_: object) -> bool:
        return False


class _Answer:
    """The steps that were asked for between the taking of one message and its reply."""

    def __init__(self, runtime: Runtime, receipt: object) -> None:
        self._watch = watch = ReceiptWatch(runtime, receipt)
        self.notices = (*watch.notices, receipt_table.taking_notice(watch.id.token))

    def focus(self, run: Run | None) -> Focus:
        run_id, after, last, reply, error = self._watch.look()
        stop = EVERY_VISIT.stop if last is None else last + 1
        visits = None if after is None else range(after + 1, stop)
        outcome = reply and {"reply": codec.decode(reply)}
        return Focus(run_id, visits, bool(reply or error), outcome, error)

    def is_still_in_line(self, run: Run, tokens: Callable[[], Container[str] | None]) -> bool:
        tie, receipt = run.progress.session, self._watch.id
        if not (tie and tie.id == receipt.addressee):
            return self._watch.is_unread_in(run)
        named = None if tie.has_left else tokens()
        return named is not None and receipt.token not in named
