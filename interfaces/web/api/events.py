"""Every run's events, in commit order: by the page, or as server-sent events."""

import asyncio
import json
from collections.abc import AsyncIterable
from itertools import islice
from typing import Annotated, Any, NamedTuple

from fastapi import Depends, Header, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import JSONResponse
from fastapi.sse import EventSourceResponse, ServerSentEvent

from ....application.history.event_formats import json_record
from ....application.history.event_stream import EventStream
from ....application.reins import Reins, runtime_of
from ....infrastructure.event_log import paging
from ..listing import MAX_PAGE_SIZE, link_with
from ..site_state import App, Site
from .answers import LoggedEvent, Page
from .reading import new_router

_POLL_SECONDS = 0.1

After = Annotated[int, Query(ge=0, description="A position in the log.")]
Types = Annotated[list[str] | None, Query(alias="type", description="It may be repeated.")]

router = new_router("Events")


class Stretch(NamedTuple):
    records: list[dict[str, Any]]
    end: int
    """The position to go on from. Events of other types move it too."""


def _read(app: Reins, after: int, types: list[str] | None, most: int | None = None) -> Stretch:
    stream = EventStream(runtime_of(app), after, types, follow=False)
    events = list(islice(next(stream.pages(), iter(())), most))
    end = events[-1].position if len(events) == most else stream.pager.position
    return Stretch([json_record(event) for event in events], end)


@router.get("/events", response_model=Page[LoggedEvent])
def list_events(
    app: App,
    request: Request,
    after: After = 0,
    types: Types = None,
    limit: Annotated[int, Query(ge=1, le=MAX_PAGE_SIZE)] = MAX_PAGE_SIZE,
) -> Response:
    """The events past a position. With a filter, a page may be empty and still have a next."""
    records, end = _read(app, after, types, limit)
    has_more = after < end < paging.last_position(runtime_of(app).database)
    following = link_with(request, after=end) if has_more else None
    return JSONResponse({"items": records, "next": following})


def _first_stretch(
    app: App,
    after: After = 0,
    types: Types = None,
    last_event_id: Annotated[
        int | None, Header(alias="Last-Event-ID", ge=0, description="It wins over `after`.")
    ] = None,
) -> Stretch:
    """It is read before the answer begins, while an error can still have its status."""
    return _read(app, after if last_event_id is None else last_event_id, types)


@router.get("/events/stream", response_class=EventSourceResponse)
async def stream_events(
    site: Site,
    stretch: Annotated[Stretch, Depends(_first_stretch)],
    types: Types = None,
    follow: Annotated[bool, Query(description="Whether to wait for more at the end.")] = True,
) -> AsyncIterable[ServerSentEvent]:
    """The same events, as they are committed. Each has its position as its id."""
    while not site.is_closing:
        for record in stretch.records:
            yield ServerSentEvent(id=str(record["position"]), raw_data=json.dumps(record))
        after = stretch.end
        stretch = await run_in_threadpool(_read, site.app, after, types)
        if stretch.end == after:
            if not follow:
                return
            await asyncio.sleep(_POLL_SECONDS)
