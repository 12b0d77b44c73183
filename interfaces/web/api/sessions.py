"""Signalling sessions, and waiting for replies."""

from typing import Annotated, Any

from fastapi import Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import JSONResponse

from ....domain.errors import ResultTimeoutError
from ....domain.values.plain_json import plain_json
from ....domain.values.receipts import Receipt
from ..site_state import App, prefix_of
from .answers import Answer
from .bodies import Dispatch, Signal
from .idempotency_keys import Key, for_session
from .queries import MAX_WAIT_SECONDS
from .reading import new_router

router = new_router("Sessions")

WITH_RECEIPT: dict[int | str, dict[str, Any]] = {
    204: {
        "headers": {
            "Reins-Receipt": {"description": "The receipt's id.", "schema": {"type": "string"}},
            "Location": {
                "description": "The run that the signal was first given to.",
                "schema": {"type": "string"},
            },
        }
    }
}


class SessionSignal(Signal, Dispatch):
    """The workflow, state and options are those of the run that this may start."""


class Reply(Answer):
    reply: Any


def acknowledge(receipt: Receipt, request: Request, response: Response) -> None:
    response.headers["reins-receipt"] = receipt.id
    response.headers["location"] = f"{prefix_of(request)}/api/runs/{receipt.run_id}"


@router.post("/sessions/{session:reins_name}/signal", status_code=204, responses=WITH_RECEIPT)
def signal_session(
    app: App,
    session: str,
    body: SessionSignal,
    request: Request,
    response: Response,
    key: Key = None,
) -> None:
    """Send a signal to the key's unfinished run, or start one with it."""
    target = app.session(body.workflow, session, body.state, **body.options())
    acknowledge(app.signal(target, body.name, body.payload, for_session(key)), request, response)


@router.delete("/sessions/{session:reins_name}", status_code=204)
def end_session(app: App, session: str) -> None:
    """Cancel the session's run if that is unfinished, and free the key."""
    app.end_session(session)


@router.get(
    "/receipts/{receipt_id}/reply",
    response_model=Reply,
    responses={202: {"description": "There is no reply yet."}},
)
async def get_reply(
    app: App,
    receipt_id: str,
    timeout: Annotated[float, Query(ge=0, le=MAX_WAIT_SECONDS, description="In seconds.")] = 0,
) -> Response:
    """Wait for the reply to a signal."""
    try:
        reply = await app.aio.wait_for_reply(receipt_id, timeout)
    except ResultTimeoutError as waiting:
        return JSONResponse({"detail": str(waiting)}, 202)
    return await run_in_threadpool(lambda: JSONResponse({"reply": plain_json(reply)}))
