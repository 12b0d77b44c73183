"""Every run's events, in commit order: by the page, or as server-sent events."""

import json
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Annotated

from fastapi import Header, Query, Request, Response

from ....application.reins import runtime_of
from ....infrastructure.event_log import paging
from ..listing import MAX_PAGE_SIZE, link_with
from ..log_feed import Cursor, Record
from ..site_state import App, Site
from .answers import LoggedEvent, Page
from .reading import new_router
from .server_sent import EventStreamResponse, event

After = Annotated[int, Query(ge=0, description="A position in the log.")]
Types = Annotated[list[str] | None, Query(alias="type", description="It may be repeated.")]

router = new_router("Events")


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


@router.get("/events/stream", response_class=EventStreamResponse)
async def stream_events(
    site: Site,
    types: Types = None,
    follow: Annotated[bool, Query(description="Whether to wait for more at the end.")] = True,
    after: After = 0,
    last_event_id: Annotated[
        int | None, Header(alias="Last-Event-ID", ge=0, description="It wins over `after`.")
    ] = None,
) -> Response:
    """The same events, as they are committed. Each has its position as its id."""
    cursor = Cursor(site.runtime, after if last_event_id is None else last_event_id, types)
    feed = site.log_feed
    first = await feed.in_turn(cursor.read)  # An error can still have its status.
    texts = _texts(first, feed.follow(cursor) if follow else feed.rest(cursor))
    return EventStreamResponse(site, texts, opening="")


async def _texts(
    records: list[Record], more: AsyncGenerator[list[Record], None]
) -> AsyncGenerator[str, None]:
    yield _text(records)
    records.clear()  # An idle reader holds none.
    async with aclosing(more):
        async for later in more:
            yield _text(later)


def _text(records: list[Record]) -> str:
    return "".join(event(record.position, record.json) for record in records)
