"""Asking about runs."""

from typing import Annotated, Any

from fastapi import Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import JSONResponse

from ....application.history import exports
from ....application.history.run_history import whole
from ....application.reins import runtime_of
from ....domain.arguments import MAX_COUNT
from ....domain.errors import ResultTimeoutError
from ....domain.status import RunSummary, WorkflowStatus
from ....domain.values.plain_json import plain_json
from ..listing import MAX_PAGE_SIZE, Filters, Listing, link_with
from ..site_state import App
from .answers import Answer, Event, Page
from .reading import RunId, new_router

MAX_WAIT_SECONDS = 60

router = new_router("Queries")


class RunCount(Answer):
    count: int


@router.get("/runs", response_model=Page[RunSummary])
def list_runs(app: App, listing: Annotated[Listing, Query()], request: Request) -> Response:
    """The runs that match every filter, newest first."""
    runs, has_more = listing.page(app)
    following = link_with(request, before=runs[-1].id) if has_more else None
    return JSONResponse({"items": [exports.record(run) for run in runs], "next": following})


@router.get("/runs/count")
def count_runs(app: App, filters: Annotated[Filters, Query()]) -> RunCount:
    """How many runs match every filter."""
    return RunCount(count=app.count_workflows(**filters.keywords()))


@router.get("/runs/{run_id}", response_model=WorkflowStatus)
def get_run(app: App, run_id: RunId) -> Response:
    """All that is known of a run just now."""
    return JSONResponse(exports.record(app.workflow_status(run_id)))


@router.get(
    "/runs/{run_id}/result",
    response_model=dict[str, Any],
    responses={202: {"model": WorkflowStatus, "description": "The run has not ended yet."}},
)
async def get_result(
    app: App,
    run_id: RunId,
    timeout: Annotated[float, Query(ge=0, le=MAX_WAIT_SECONDS, description="In seconds.")] = 0,
) -> Response:
    """Wait for the run's final state."""
    try:
        state = await app.aio.result(run_id, timeout)
    except ResultTimeoutError:
        response = await run_in_threadpool(get_run, app, run_id)
        response.status_code = 202
        return response
    return await run_in_threadpool(lambda: JSONResponse(plain_json(state)))


@router.get("/runs/{run_id}/history", response_model=Page[Event])
def get_history(
    app: App,
    run_id: RunId,
    request: Request,
    after: Annotated[int, Query(ge=0, le=MAX_COUNT, description="An event's version.")] = 0,
    limit: Annotated[int, Query(ge=1, le=MAX_PAGE_SIZE)] = MAX_PAGE_SIZE,
) -> Response:
    """The run's events, in order."""
    run = runtime_of(app).load(run_id)
    events = whole(
        runtime_of(app), runtime_of(app).store.runs.history(run.id, after, after + limit)
    )
    following = link_with(request, after=after + limit) if after + limit < run.version else None
    return JSONResponse({"items": [exports.event_record(e) for e in events], "next": following})


@router.get("/runs/{run_id}/replay", response_model=WorkflowStatus)
def replay(
    app: App,
    run_id: RunId,
    at: Annotated[int | None, Query(ge=1, description="An event's version.")] = None,
) -> Response:
    """The status as of one event, from the events alone."""
    return JSONResponse(exports.record(app.replay(run_id, at)))


@router.get("/runs/{run_id}/export", response_model=dict[str, Any])
def export(app: App, run_id: RunId) -> Response:
    """The run as a document that loses nothing: its status, definition and events."""
    return JSONResponse(app.export(run_id))
