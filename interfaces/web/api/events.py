"""Every run's events, in commit order: by the page, or as server-sent events."""

import json
from collections.abc import AsyncGenerator, AsyncIterable
from contextlib import aclosing
from typing import Annotated, NamedTuple

from fastapi import Depends, Header, Query, Request, Response
from fastapi.sse import EventSourceResponse, ServerSentEvent

from ....application.reins import runtime_of
from ....infrastructure.event_log import paging
from ..listing import MAX_PAGE_SIZE, link_with
from ..log_feed import Cursor, Record
from ..site_state import App, Site
from .answers import LoggedEvent, Page
from .reading import new_router

After = Annotated[int, Query(ge=0, description="A position in the log.")]
Types = Annotated[list[str] | None, Query(alias="type", description="It may be repeated.")]

router = new_router("Events")


class Opening(NamedTuple):
    records: list[Record]
    more: AsyncGenerator[list[Record], None]


@router.get("/events", response_model=Page[LoggedEvent])
def list_events(
    app: App,
    request: Request,
    after: After = 0,
    types: Types = None,
    limit: Annotated[int, Query(ge=1, le=MAX_PAGE_SIZE)] = MAX_PAGE_SIZE,
) -> Response:
    """The events past a position. With a filter, a page may be empty and still have a next."""
    cursor = Cursor(runtime_of(app), after, types)
    items, end = ",".join(record.json for record in cursor.read(limit)), cursor.position
    has_more = after < end < paging.last_position(runtime_of(app).database)
    following = link_with(request, after=end) if has_more else None
    return Response(
        f'{{"items":[{items}],"next":{json.dumps(following)}}}', media_type="application/json"
    )


async def _opening(
    site: Site,
    types: Types = None,
    follow: Annotated[bool, Query(description="Whether to wait for more at the end.")] = True,
    after: After = 0,
    last_event_id: Annotated[
        int | None, Header(alias="Last-Event-ID", ge=0, description="It wins over `after`.")
    ] = None,
) -> Opening:
    """It is read before the answer begins, while an error can still have its status."""
    cursor = Cursor(site.runtime, after if last_event_id is None else last_event_id, types)
    feed = site.log_feed
    records = await feed.in_turn(cursor.read)
    return Opening(records, feed.follow(cursor) if follow else feed.rest(cursor))


@router.get("/events/stream", response_class=EventSourceResponse)
async def stream_events(
    opening: Annotated[Opening, Depends(_opening)],
) -> AsyncIterable[ServerSentEvent]:
    """The same events, as they are committed. Each has its position as its id."""
    while opening.records:
        yield _as_event(opening.records.pop(0))
    async with aclosing(opening.more) as stretches:
        async for records in stretches:
            for record in records:
                yield _as_event(record)


def _as_event(record: Record) -> ServerSentEvent:
    return ServerSentEvent(id=str(record.position), raw_data=record.json)
