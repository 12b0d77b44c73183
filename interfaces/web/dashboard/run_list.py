"""The list of runs, and the search box."""

import re
from contextlib import suppress
from functools import partial
from typing import Annotated, Any, cast

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import RedirectResponse

from ....application.queries import run_search
from ....application.runtime import Runtime
from ....domain.errors import ArgumentError, RunNotFoundError
from ....domain.run.session_tie import session_id
from ....domain.status import UNFINISHED, RunSummary, Status
from ....infrastructure.inbox import mailbox
from ..listing import Listing, link_with
from ..site_state import Site, prefix_of
from . import budgets, failure_causes, run_tree
from .counts import Counts
from .queries import Form
from .rendering import render

ID_ENDING = re.compile(r"[0-9a-f-]{4,36}")


APPLIES_TO = {
    "retry": frozenset({Status.FAILED}),
    "pause": UNFINISHED - {Status.PAUSED},
    "resume": frozenset({Status.PAUSED}),
    "cancel": UNFINISHED - {Status.COMPENSATING},  # A second time could cut the clean-up short.
}
"""What can be done to all the runs that match, and to those of which statuses."""

router = APIRouter()


class RunForm(Form, Listing):
    q: str = ""

    @property
    def chosen(self) -> dict[str, Any]:
        """The filters, as a link takes them."""
        return self.model_dump(exclude={"q", "limit", "before", *Form.model_fields})

    def on_every_page(self, verb: str | None = None) -> run_search.Filters:
        filters = self.keywords() | {"before": None}
        if verb:
            filters["status"] = sorted(APPLIES_TO[verb].intersection(self.status or Status))
        return cast("run_search.Filters", filters)


@router.get("/runs")
def runs(
    site: Site, counts: Counts, request: Request, form: Annotated[RunForm, Query()]
) -> Response:
    runtime, filters = site.runtime, form.on_every_page()
    if form.q:
        found = _search(runtime, request.query_params["q"])
        if len(found) == 1:
            return RedirectResponse(f"{prefix_of(request)}/runs/{found[0].id}", 303)
        return render(request, "search.html", runs=found, form=form)
    blockage = budgets.blockage(runtime, counts)
    count = counts.begin(
        ("runs", repr(filters)), partial(run_search.count_workflows, runtime, filters)
    )
    causes = form.status == [Status.FAILED] and counts.begin(
        ("causes", repr(filters)), partial(failure_causes.of, runtime, filters)
    )
    found, has_more = form.page(site.app)
    return render(
        request,
        "runs.html",
        runs=found,
        form=form,
        older=link_with(request, before=found[-1].id) if has_more else None,
        verbs=[verb for verb in APPLIES_TO if form.on_every_page(verb)["status"]],
        count=counts.take(count),
        causes=counts.take(causes) if causes else None,
        blockage=counts.take(blockage),
        counts=counts,
    )


def _search(runtime: Runtime, typed: str) -> list[RunSummary]:
    """By a key of a run or of a session, or else by an id or its ending."""
    for key in dict.fromkeys([typed, typed.strip()]):
        with suppress(ArgumentError):  # What cannot be a key is the key of no run.
            if keyed := list(run_search.list_workflows(runtime, None, {"idempotency_key": key})):
                return keyed
            if holder := mailbox.address(runtime.database, session_id(key)).holder:
                return [run_tree.summary_of(runtime, holder.run_id)]
    if not ID_ENDING.fullmatch(ending := typed.strip().lower().removeprefix("…")):
        return []
    with suppress(RunNotFoundError):
        return [run_tree.summary_of(runtime, ending)]
    return run_tree.summaries(runtime, run_search.ids_ending_in(runtime, ending))
