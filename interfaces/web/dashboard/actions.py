"""The commands that must know what the person saw, where the API has no way to be told."""

import hashlib
from collections.abc import Callable
from datetime import datetime
from typing import Annotated, Literal

from fastapi import Header, Query, Request
from fastapi.concurrency import run_in_threadpool
from pydantic import AwareDatetime, Field

from ....application.commands import budgeting, controlling, copying, sessions
from ....application.queries import run_search
from ....application.runtime import Runtime
from ....domain.budgets import meters, templates
from ....domain.commands import controls
from ....domain.errors import DatabaseUnavailableError, ReinsError, RunStateError
from ....domain.run.aggregate import Run
from ....domain.scheduling import mail
from ....domain.values import ids
from ....infrastructure.projections import meter_table
from ... import json_text
from ..api.answers import Answer, RunReference
from ..api.bodies import Allowance, Fork, Name, Reason
from ..api.reading import new_router
from ..site_state import Site
from . import obstacles
from .run_list import RunForm

_MAX_BATCH = 100

Verb = Literal["retry", "pause", "resume", "cancel"]
Matching = Annotated[RunForm, Query()]

router = new_router("Actions")


class Seen(Reason):
    seen_at: Annotated[AwareDatetime, Field(strict=False)]
    """The person saw the run as it was then."""


class Batch(Seen):
    ids: Annotated[list[str], Field(max_length=_MAX_BATCH)]


class Matches(Answer):
    ids: list[str]
    seen_at: datetime


class Outcomes(Answer):
    done: int = 0
    changed: int = 0
    """They no longer matched, and were left alone."""
    refusals: list[str] = Field(default_factory=list)


class Change(Allowance):
    name: Name
    is_template: bool = False
    seen: list[int | float | str | None] | None = None
    """The terms that were shown. None for a budget that is new, or leaves its template."""


@router.get("/actions/matches/{verb}")
def matches(site: Site, verb: Verb, form: Matching) -> Matches:
    """The person confirms their number, and the script sends them back a batch at a time."""
    now = site.runtime.clock.now()
    return Matches(ids=run_search.matching_ids(site.runtime, form.on_every_page(verb)), seen_at=now)


@router.post("/actions/matches/{verb}")
def apply_to_matches(site: Site, verb: Verb, form: Matching, body: Batch) -> Outcomes:
    runtime, filters, outcomes = site.runtime, form.on_every_page(verb), Outcomes()
    for run_id in body.ids:
        try:
            if run_search.is_match(runtime, run_id, filters):
                _COMMANDS[verb](runtime, run_id, body)
                outcomes.done += 1
            else:
                outcomes.changed += 1
        except DatabaseUnavailableError:
            raise
        except ReinsError as error:
            outcomes.refusals.append(str(error))
    return outcomes


@router.post("/actions/runs/{run_id}/fork", status_code=201)
def fork(
    site: Site,
    run_id: str,
    body: Fork,
    idempotency_key: Annotated[str, Header(pattern=r"^[0-9]{1,16}:")],
) -> RunReference:
    """The key begins with the server's time, in microseconds, so it settles the fork's id."""
    began = ids.from_microseconds(int(idempotency_key.partition(":")[0]))
    bits = int.from_bytes(hashlib.sha256(f"{run_id}:{idempotency_key}".encode()).digest()[:8])
    fork_id = ids.new_run_id(began, bits >> 2)
    return RunReference(id=copying.fork(site.runtime, run_id, body.at, body.state, fork_id))


@router.post("/actions/runs/{run_id}/end-session", status_code=204)
def end_session(site: Site, run_id: str) -> None:
    run = site.runtime.load(run_id)
    if not (run.progress.session and mail.holds_session(run) and run.has_ended):
        raise RunStateError(f"Run {run.id} no longer stops its session, so nothing was done.")
    sessions.end(site.runtime, run.progress.session.key)


@router.post("/actions/runs/{run_id}/{verb}", status_code=204)
def apply(site: Site, run_id: str, verb: Verb, body: Seen) -> None:
    _COMMANDS[verb](site.runtime, run_id, body)


@router.post("/actions/fields/{name}", status_code=204)
async def check_field(name: Name, request: Request) -> None:
    """Says what is wrong with the JSON in a form's field, by the field's own lines."""
    await run_in_threadpool(json_text.parse, await request.body(), f"in the {name}")


@router.post("/actions/budgets", status_code=204)
def set_budget(site: Site, body: Change) -> None:
    runtime, name = site.runtime, body.name
    terms = budgeting.terms(body.max_cost_units, body.per, body.timezone, body.warn_at)
    meter = meters.meter(meters.SHARED, name)
    is_template = body.is_template or (body.seen is None and name.endswith("*"))
    if is_template:
        meter = templates.meter(templates.prefix_of(name))
    found = meter_table.read(runtime.database, meter)
    standing = None if body.seen is None and found.reading.template else found.terms
    if standing and standing != terms and [*standing] != body.seen:
        change = "has been changed since it was shown" if body.seen else "exists already"
        raise RunStateError(f"{name!r} {change}. Find it in the list, and change it from there.")
    setter = budgeting.set_budget_template if is_template else budgeting.set_shared_budget
    setter(runtime, name, terms)


def _retry(runtime: Runtime, run_id: str, seen: Seen) -> None:
    run = runtime.load(run_id)
    if run.modified_on > seen.seen_at:
        raise RunStateError(f"Run {run.id} has changed since it was shown, so it was not retried.")
    controls.check_retry(run)
    if obstacle := obstacles.of(runtime, run):
        is_shared = obstacle.limit == meters.SHARED
        budget = f"the shared budget {obstacle.owner!r}" if is_shared else obstacle.limit
        raise RunStateError(f"Run {run.id} would be stopped by {budget} again. Raise that instead.")
    controlling.retry(runtime, run.id, seen.reason)


def _cancel(runtime: Runtime, run_id: str, seen: Seen) -> None:
    def cancel(run: Run) -> None:
        since = run.progress.compensating_since
        if since and since > seen.seen_at and not run.has_ended:
            raise RunStateError(
                f"Run {run.id} has begun its clean-up since it was shown. Cancelling it again "
                "could cut that short, so nothing was done."
            )
        version = run.version
        controls.cancel(run, seen.reason)
        if run.version == version and run.definition.code:
            raise RunStateError(
                f"Run {run.id} has been cleaning up for less than a minute, so nothing was done. "
                "If it is still at it after that, cancel it again."
            )

    controlling.cancel_descendants(runtime, runtime.change(run_id, cancel))


_COMMANDS: dict[Verb, Callable[[Runtime, str, Seen], None]] = {
    "retry": _retry,
    "cancel": _cancel,
    "pause": lambda runtime, run_id, seen: controlling.pause(runtime, run_id, seen.reason),
    "resume": lambda runtime, run_id, seen: controlling.resume(runtime, run_id, seen.reason),
}
