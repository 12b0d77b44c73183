"""What handlers emit, as server-sent events that a browser's `EventSource` can resume."""

import asyncio
import json
import re
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Annotated, Any

from fastapi import Header, Query, Response
from fastapi.concurrency import run_in_threadpool

from ....application.queries.chunks import ChunkStream
from ....application.streams import cursor
from ....application.streams.readers import Reader
from ....domain import arguments
from ....domain.errors import ArgumentError, DatabaseUnavailableError, ReinsError
from ....domain.values import ids
from ....domain.values.plain_json import plain_json
from ....domain.values.receipts import ReceiptId
from ..problems import Problem
from ..site_state import Site, SiteState
from .reading import RunId, new_router
from .server_sent import EventStreamResponse, event

_EVENTS_AT_ONCE = 250
_POSITION = re.compile(r"[0-9]{1,16}")
_ANSWERS: dict[int | str, dict[str, Any]] = {204: {"description": "The reader has had `end`."}}

After = Annotated[int, Query(ge=0, le=arguments.MAX_COUNT, description="A chunk's position.")]
LastEventId = Annotated[
    str | None, Header(alias="Last-Event-ID", description="It wins over `after`.")
]

router = new_router("Streams")


@router.get("/runs/{run_id}/stream", response_class=EventStreamResponse, responses=_ANSWERS)
async def stream_run(
    site: Site, run_id: RunId, after: After = 0, last_event_id: LastEventId = None
) -> Response:
    """The run's chunks, each as an event named after its kind. The last event is `end`."""
    return await _answer(site, ids.run_id(run_id), after, last_event_id)


@router.get("/receipts/{receipt_id}/stream", response_class=EventStreamResponse, responses=_ANSWERS)
async def stream_answer(
    site: Site, receipt_id: str, after: After = 0, last_event_id: LastEventId = None
) -> Response:
    """The same, of the steps that answer one message. `end` holds the reply, or why none comes."""
    return await _answer(site, str(ReceiptId.of(receipt_id)), after, last_event_id)


async def _answer(site: SiteState, source: str, after: int, last_event_id: str | None) -> Response:
    after = _position(last_event_id) if last_event_id else after
    stream = ChunkStream(site.runtime, source, after)
    if last_event_id and cursor.is_end(after):
        return Response(status_code=204)
    try:
        reader = await run_in_threadpool(stream.begin)
    except DatabaseUnavailableError:
        if not last_event_id:
            raise
        reader = None  # A browser gives up for good on any status but 200.
    return EventStreamResponse(site, _events(stream, reader))


def _position(text: str) -> int:
    if not _POSITION.fullmatch(text) or int(text) > arguments.MAX_COUNT:
        raise ArgumentError(
            f"Last-Event-ID must be the id of an event of this stream, not {arguments.shown(text)}."
        )
    return int(text)


async def _events(stream: ChunkStream, reader: Reader | None) -> AsyncGenerator[str, None]:
    """In an outage it stops short of `end`, and so the browser connects again."""
    if reader is None:
        return
    lines: list[str] = []
    try:
        async with aclosing(stream.batches_async(reader)) as batches:
            async for chunks in batches:
                for chunk in chunks:
                    lines.append(event(chunk.position, cursor.as_json(chunk), chunk.kind))
                    if len(lines) == _EVENTS_AT_ONCE:
                        yield "".join(lines)
                        lines = []
                        await asyncio.sleep(0)  # A write that need not wait lets nobody else run.
                yield "".join(lines)
                lines = []
        ending = plain_json(reader.focus.outcome)
    except DatabaseUnavailableError:
        return
    except ReinsError as error:
        ending = {"error": Problem.of(error).model_dump(mode="json", exclude_none=True)}
    yield "".join([*lines, event(reader.cursor.end, json.dumps(ending), "end")])
