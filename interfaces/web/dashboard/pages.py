"""The dashboard's routes."""

import re
from contextlib import suppress
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import RedirectResponse
from pydantic import model_validator

from ....application.queries import run_search
from ....application.reins import Reins, runtime_of
from ....domain.errors import ArgumentError, RunNotFoundError
from ....domain.status import RunSummary, Status
from ..listing import Listing, link_with
from ..site_state import App, prefix_of
from . import reference, run_page, run_tree
from .overview import WINDOWS, WindowName
from .rendering import render

_ENDING = re.compile(r"[0-9a-f-]{4,36}")
_WHOLE_ID_LENGTH = 32

router = APIRouter()


class _Form(Listing):
    q: str = ""

    @model_validator(mode="before")
    @classmethod
    def _without_blanks(cls, given: dict[str, Any]) -> dict[str, Any]:
        """A form sends the fields that were left empty too."""
        lists = {name: [*filter(None, given.get(name, ()))] for name in ("tag", "status")}
        return {name: value for name, value in given.items() if value != ""} | lists


@router.get("/")
def overview(request: Request, window: WindowName = "1h") -> Response:
    figures = request.app.state.overviews.latest(window)
    return render(request, "overview.html", it=figures, window=window, windows=WINDOWS)


@router.get("/runs")
def runs(app: App, request: Request, form: Annotated[_Form, Query()]) -> Response:
    found, has_more = (_search(app, form.q), False) if form.q else form.page(app)
    if form.q and len(found) == 1:
        return RedirectResponse(f"{prefix_of(request)}/runs/{found[0].id}", 303)
    older = link_with(request, before=found[-1].id) if has_more else None
    return render(request, "runs.html", runs=found, form=form, older=older, statuses=Status)


@router.get("/runs/{run_id}")
def run(
    app: App, request: Request, run_id: str, at: Annotated[int | None, Query(ge=1)] = None
) -> Response:
    if len(run_id) < _WHOLE_ID_LENGTH and _ENDING.fullmatch(run_id):
        return RedirectResponse(f"{prefix_of(request)}/runs?q={run_id}", 303)
    page = run_page.of(app, request.app.state.histories, run_id, at)
    return render(request, "run.html", it=page, run=page.status)


@router.get("/reference")
def api_reference(request: Request) -> Response:
    return render(request, "reference.html", groups=reference.of(request.app.openapi()))


def _search(app: Reins, text: str) -> list[RunSummary]:
    runtime = runtime_of(app)
    """By a key, which is exact, or else by an id or its ending."""
    with suppress(ArgumentError):  # What cannot be a key is the key of no run.
        if keyed := list(app.list_workflows(idempotency_key=text)):
            return keyed
    if not _ENDING.fullmatch(ending := text.strip().lower().removeprefix("…")):
        return []
    with suppress(RunNotFoundError):
        return [run_tree.summary_of(runtime, ending)]
    return [
        run_tree.summary_of(runtime, found) for found in run_search.ids_ending_in(runtime, ending)
    ]
