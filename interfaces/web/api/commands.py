"""Starting and steering runs."""

from typing import Annotated, Any

from fastapi import Body, Depends, Request, Response

from ....domain.errors import ArgumentError
from ..site_state import App, prefix_of
from .answers import RunReference, RunReferences
from .bodies import Batch, Decision, Dispatch, Fork, Limits, Reason, Signal
from .idempotency_keys import Key, for_dispatch, for_signal
from .reading import RunId, new_router
from .sessions import WITH_RECEIPT, acknowledge

router = new_router("Commands")

_NO_REASON, _NO_DATA, _AS_IT_IS = Reason(), Decision(), Fork()


async def _refuse_key(request: Request) -> None:
    """Ignoring it would let a caller believe that a repeat is safe."""
    if "idempotency-key" in request.headers:
        raise ArgumentError(
            "This command takes no Idempotency-Key: a fork has no key, "
            "and a batch has one for each state, in idempotency_keys."
        )


def _made(run_id: str, request: Request, response: Response) -> RunReference:
    response.headers["location"] = f"{prefix_of(request)}/api/runs/{run_id}"
    return RunReference(id=run_id)


@router.post("/runs", status_code=201)
def dispatch(
    app: App, body: Dispatch, request: Request, response: Response, key: Key = None
) -> RunReference:
    """Start a run. It is durable when this answers. A used key gives the original run."""
    key = for_dispatch(app, key)
    return _made(app.dispatch(body.workflow, body.state, key, **body.options()), request, response)


@router.post("/runs/batch", status_code=201, dependencies=[Depends(_refuse_key)])
def dispatch_many(app: App, body: Batch) -> RunReferences:
    """Start one run for each state. Every state is checked before any run starts."""
    ids = app.dispatch_many(body.workflow, body.states, body.idempotency_keys, **body.options())
    return RunReferences(ids=ids)


@router.post("/runs/import", status_code=201)
def import_run(
    app: App, export: Annotated[dict[str, Any], Body()], request: Request, response: Response
) -> RunReference:
    """Load an export under its own id. An unfinished run arrives paused."""
    return _made(app.import_run(export), request, response)


@router.post("/runs/{run_id}/signal", status_code=204, responses=WITH_RECEIPT)
def signal(
    app: App, run_id: RunId, body: Signal, request: Request, response: Response, key: Key = None
) -> None:
    """Send a signal. An early one is kept until a wait uses it."""
    receipt = app.signal(run_id, body.name, body.payload, for_signal(app, run_id, key))
    acknowledge(receipt, request, response)


@router.post("/runs/{run_id}/approve", status_code=204)
def approve(app: App, run_id: RunId, body: Decision = _NO_DATA, key: Key = None) -> None:
    """Approve the decision that the run is waiting for."""
    key = for_signal(app, run_id, key)
    app.approve(run_id, body.data, step=body.step, idempotency_key=key, if_version=body.if_version)


@router.post("/runs/{run_id}/reject", status_code=204)
def reject(app: App, run_id: RunId, body: Decision = _NO_DATA, key: Key = None) -> None:
    """Reject the decision that the run is waiting for. The run goes on."""
    key = for_signal(app, run_id, key)
    app.reject(run_id, body.data, step=body.step, idempotency_key=key, if_version=body.if_version)


@router.post("/runs/{run_id}/pause", status_code=204)
def pause(app: App, run_id: RunId, body: Reason = _NO_REASON) -> None:
    """Have the run start nothing more."""
    app.pause(run_id, body.reason)


@router.post("/runs/{run_id}/resume", status_code=204)
def resume(app: App, run_id: RunId, body: Reason = _NO_REASON) -> None:
    """Let a paused run go on."""
    app.resume(run_id, body.reason)


@router.post("/runs/{run_id}/cancel", status_code=204)
def cancel(app: App, run_id: RunId, body: Reason = _NO_REASON) -> None:
    """Stop the run for good, with its descendants."""
    app.cancel(run_id, body.reason)


@router.post("/runs/{run_id}/retry", status_code=204)
def retry(app: App, run_id: RunId, body: Reason = _NO_REASON) -> None:
    """Give a failed run fresh attempts."""
    app.retry(run_id, body.reason)


@router.post("/runs/{run_id}/raise-budget", status_code=204)
def raise_budget(app: App, run_id: RunId, body: Limits) -> None:
    """Raise the run's limits. If one of them stopped it, it goes on."""
    app.raise_budget(run_id, **body.model_dump(exclude_none=True))


@router.post("/runs/{run_id}/fork", status_code=201, dependencies=[Depends(_refuse_key)])
def fork(
    app: App, run_id: RunId, request: Request, response: Response, body: Fork = _AS_IT_IS
) -> RunReference:
    """Start a new run that goes on from one of this run's events."""
    return _made(app.fork(run_id, body.at, body.state), request, response)


@router.delete("/runs/{run_id}", status_code=204)
def purge(app: App, run_id: RunId) -> None:
    """Remove an ended run, with its descendants. What it spent stays counted."""
    app.purge(run_id)
