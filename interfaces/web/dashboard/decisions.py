"""The decisions that wait for a person, each with what it is about."""

from datetime import datetime
from functools import partial
from itertools import islice
from typing import NamedTuple

from fastapi import APIRouter, Request, Response

from ....application.runtime import Runtime
from ....domain.commands import signals
from ....domain.events.code import StepRequested
from ....domain.run import status_report
from ....domain.run.aggregate import Run
from ....infrastructure.event_log.run_repository import Tracked
from ....infrastructure.statistics import counting, figures
from ..site_state import Site
from . import formatting
from .counts import Counts
from .queries import Paged, PageNumber
from .rendering import render

_PAGE_SIZE = 20
_ABOUT_LENGTH = 20_000

router = APIRouter()


class Gate(NamedTuple):
    run_id: str
    workflow: str
    number: int
    name: str
    about: formatting.Excerpt
    is_about_the_state: bool
    """It was given nothing to be about, so the run's state is all there is to go by."""
    opened_at: datetime
    closes_at: datetime | None
    if_version: int | None
    """None while an older gate of the same name is open, which any answer would go to."""


def open_gates(runtime: Runtime, run: Run) -> list[Gate]:
    gates, found = [*signals.open_gates(run.copy().at(runtime.clock.now()))], []
    for gate in gates:
        oldest, *namesakes = (each.number for each in gates if each.step.name == gate.step.name)
        if_version = None
        if gate.number == oldest:
            # If someone else answers this one first, the answer must not go to the next.
            if_version = _opening(runtime, run, namesakes[0]) - 1 if namesakes else run.version
        about = status_report.decision_at(run, gate).about
        shown = run.progress.state.decoded() if about is None else about
        found.append(
            Gate(
                run.id,
                run.definition.name,
                gate.number,
                gate.step.name,
                formatting.excerpt(shown, _ABOUT_LENGTH),
                about is None,
                gate.entered_at,
                gate.step.due_at(gate),
                if_version,
            )
        )
    return found


@router.get("/decisions")
def decisions(site: Site, counts: Counts, request: Request, page: PageNumber = 1) -> Response:
    runtime = site.runtime
    paged = Paged(counts.of("deciding", partial(_deciding, runtime)) or [], page, _PAGE_SIZE)
    loaded = runtime.store.runs.get_many(dict.fromkeys(paged.rows)) if paged.rows else {}
    runs = [each.run for each in map(loaded.get, paged.rows) if isinstance(each, Tracked)]
    gates = [gate for run in runs for gate in open_gates(runtime, run)]
    return render(request, "decisions.html", paged=paged, gates=gates, counts=counts)


def _deciding(runtime: Runtime) -> list[str]:
    runtime.inbox.process_all()
    counting.catch_up(runtime.store)
    return figures.deciding(runtime.database, runtime.store)


def _opening(runtime: Runtime, run: Run, number: int) -> int:
    """The version of the event by which the function asked for this step."""
    newest_first = runtime.store.events.get(run.id, lte=run.version, desc=True)
    requests = (event for event in newest_first if isinstance(event, StepRequested))
    return next(islice(requests, run.progress.step_run_count - number, None)).version
