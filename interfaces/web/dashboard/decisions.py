"""The decisions that wait for a person, each with what it is about."""

from collections import defaultdict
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
_GATES_OF_ONE_RUN = 10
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
    left_out: int
    """On the last that is shown of a run's gates: how many follow."""


def open_gates(runtime: Runtime, run: Run, *, is_whole: bool = False) -> list[Gate]:
    """The oldest first."""
    most = None if is_whole else _GATES_OF_ONE_RUN
    gates, found = [*signals.open_gates(run.copy().at(runtime.clock.now()))], list[Gate]()
    by_name = defaultdict[str, list[int]](list)
    for gate in gates:
        by_name[gate.step.name].append(gate.number)
    for gate in gates[:most]:
        alike, if_version = by_name[gate.step.name], None
        if gate.number == alike[0]:
            # If someone else answers this one first, the answer must not go to the next.
            if_version = _opening(runtime, run, alike[1]) - 1 if len(alike) > 1 else run.version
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
                len(gates[most:]) if len(found) + 1 == most else 0,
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


@router.get("/runs/{run_id}/decisions")
def decisions_of_run(site: Site, request: Request, run_id: str, page: PageNumber = 1) -> Response:
    gates = open_gates(site.runtime, site.runtime.load(run_id), is_whole=True)
    paged = Paged(gates, page, _PAGE_SIZE)
    return render(request, "decisions.html", paged=paged, gates=paged.rows)


def _deciding(runtime: Runtime) -> list[str]:
    runtime.inbox.process_all()
    counting.catch_up(runtime.store)
    return figures.deciding(runtime.database, runtime.store)


def _opening(runtime: Runtime, run: Run, number: int) -> int:
    """The version of the event by which the function asked for this step."""
    newest_first = runtime.store.events.get(run.id, lte=run.version, desc=True)
    requests = (event for event in newest_first if isinstance(event, StepRequested))
    return next(islice(requests, run.progress.step_run_count - number, None)).version
