"""All that a run's page shows only a part of. Nothing on these pages is cut."""

from typing import Annotated, Any

from fastapi import APIRouter, HTTPException, Path, Query, Request, Response

from .....application.history.run_history import require_event, whole
from .....application.queries import run_status
from .....application.runtime import Runtime
from .....domain.arguments import MAX_COUNT, shown
from .....domain.errors import ArgumentError
from .....domain.events.steps import StepCompleted
from .....domain.run.aggregate import Run
from .....domain.run.step_run import StepRun
from .....domain.values import codec
from .....domain.values.state import State
from .....workers.offline import debug_call
from ...site_state import Site
from .. import formatting
from ..queries import Paged, PageNumber
from ..rendering import render
from . import emitted, event_lines, timeline
from .attempt_spans import Entry
from .history_cache import Histories
from .page import At

_PAGE_SIZE = 100

Number = Annotated[int, Path(ge=1)]

router = APIRouter(prefix="/runs/{run_id}")


@router.get("/state")
def state(
    site: Site, request: Request, run_id: str, key: str | None = None, at: At = None
) -> Response:
    run = site.runtime.load(run_id)
    require_event(run.id, run.version, at)
    then = site.runtime.store.runs.replay(run.id, at) if at else run
    values = then.progress.state.decoded()
    if key is not None and key not in values:
        raise HTTPException(404, f"At event {then.version}, the state has no key {shown(key)}.")
    chosen = values if key is None else {key: values[key]}
    return _values(request, run, f"State at event {then.version:,}", chosen)


@router.get("/checkpoint")
def checkpoint(site: Site, request: Request, run_id: str) -> Response:
    pending = run_status.status_now(site.runtime, run := site.runtime.load(run_id)).pending
    has_one = pending and pending.checkpoint is not None
    values = {pending.handler or "": pending.checkpoint} if pending and has_one else {}
    return _values(request, run, "Checkpoint", values)


@router.get("/stream")
def stream(
    site: Site, request: Request, run_id: str, after: Annotated[int, Query(ge=0, le=MAX_COUNT)] = 0
) -> Response:
    run = site.runtime.load(run_id)
    stretch = emitted.following(site.runtime.database, run.id, after)
    return render(request, "stream.html", run=run, stretch=stretch, after=after)


@router.get("/events")
def events(site: Site, request: Request, run_id: str, page: PageNumber = 1) -> Response:
    run = site.runtime.load(run_id)
    paged = Paged(range(run.version, 0, -1), page, _PAGE_SIZE)
    lines = event_lines.latest(site.runtime, run, paged.rows[0], _PAGE_SIZE)
    return render(request, "events.html", run=run, paged=paged, lines=lines)


@router.get("/events/{version}")
def event(site: Site, request: Request, run_id: str, version: Number) -> Response:
    run = site.runtime.load(run_id)
    require_event(run.id, run.version, version)
    (line,) = event_lines.latest(site.runtime, run, version, 1)
    values = {line.event.type: event_lines.decoded(line.event)}
    return _values(request, run, f"Event {version:,}", values)


@router.get("/steps")
def steps(
    site: Site,
    histories: Histories,
    request: Request,
    run_id: str,
    name: str | None = None,
    page: PageNumber = 1,
) -> Response:
    run = site.runtime.load(run_id)
    entries = [each for each in histories.all_of(run).entries if name in (None, each.step.name)]
    ahead = [step.name for step in run.definition.steps if name is None]
    entered = {entry.step.name for entry in entries}
    return render(
        request,
        "steps.html",
        run=run,
        name=name,
        paged=Paged(entries, page, _PAGE_SIZE),
        not_entered=[each for each in ahead if each not in entered],
    )


@router.get("/steps/{number}")
def step(
    site: Site,
    histories: Histories,
    request: Request,
    run_id: str,
    number: Number,
    page: PageNumber = 1,
) -> Response:
    runtime, run = site.runtime, site.runtime.load(run_id)
    told = histories.all_of(run)
    if number > len(told.entries):
        raise HTTPException(404, f"Run {run.id} has taken no step {number}.")
    entry = told.entries[number - 1]
    last_open = histories.as_of(run.id, entry.ending.version - 1)[0] if entry.ending else run
    if (step_run := last_open.progress.step_runs.get(number)) is None:
        last_open = histories.as_of(run.id, entry.version)[0]
        step_run = last_open.progress.step_runs[number]
    given, note = _given(runtime, last_open, step_run, request.state.reins_role == "operator")
    spans = [span for span in told.spans if span.number == number and not span.is_left_behind]
    paged = Paged(spans, page, _PAGE_SIZE)
    return render(
        request,
        "step.html",
        run=run,
        entry=entry,
        count=len(told.entries),
        given=given,
        note=note,
        results=_results(runtime, run, entry, step_run),
        failures=sorted(step_run.failures.items()),
        paged=paged,
        timeline=timeline.of(told._replace(spans=[*paged.rows]), runtime.clock.now(), _PAGE_SIZE),
    )


def _values(request: Request, run: Run, title: str, values: dict[str, Any]) -> Response:
    return render(request, "values.html", run=run, title=title, values=_texts(values))


def _texts(values: dict[str, Any]) -> dict[str, str]:
    return {name: formatting.as_json(value) for name, value in values.items()}


def _given(
    runtime: Runtime, run: Run, step_run: StepRun, is_operator: bool
) -> tuple[dict[str, str], str]:
    """What the step was given, and what there is to say of that."""
    if not (run.definition.code and step_run.step.calls()):
        return _texts(step_run.input.decoded()), ""
    if not is_operator:  # They may hold what the function keeps out of the history on purpose.
        return {}, "Arguments are not stored, and the read-only token cannot have them made again."
    try:
        given = _texts(debug_call.replayed_arguments(runtime, run, step_run.number).as_given())
    except ArgumentError as error:
        return {}, (
            "Arguments are not stored, so the server needs the workflow's code to make them "
            f"again, as in: reins serve MODULE:APP. {error}"
        )
    except Exception as error:  # noqa: BLE001 (an argument's text is the user's code)
        return {}, f"The arguments cannot be shown as text: that raised {type(error).__name__}."
    return given, "Arguments are not stored. These were made again by replaying the function."


def _results(runtime: Runtime, run: Run, entry: Entry, step_run: StepRun) -> dict[str, str]:
    version = entry.ending.version if entry.ending else 0
    closing = whole(runtime, runtime.store.runs.history(run.id, version - 1, version))
    if not (closing and isinstance(event := closing[0], StepCompleted)):
        outputs = sorted(step_run.outputs.items())
        done = {at: codec.decode(output) for at, output in outputs if output}
        return _texts({"finished so far": done} if done else {})
    results = {} if event.result is None else {"result": codec.decode(event.result)}
    results |= {f"sets {key}": value for key, value in State(event.put).decoded().items()}
    results |= {f"adds to {key}": value for key, value in State(event.extend).decoded().items()}
    steering = {"drops": event.drop, "goes on at": event.next_step}
    return _texts(results | {name: value for name, value in steering.items() if value})
