"""Which run holds each session, and what its commits do to the session's mailbox.

Every change of holder is conditional on the holder that was seen, and so is every new signal. A
run that would pass its mail on frees the session only if there is none. So a signal and the end of
its run cannot miss each other. These are the sections:

    holders          a condition: the session is held by that run, or by none
    mail             new signals; a condition, too: their tokens are unused
    first_runs       a condition: no other id is reserved for the run that a signal starts
    taken_mail       leaves the mailbox, for the run's history
    sessions         the holder's row; one that is back after a retry gets its unread mail again
    freed_sessions   the row goes, and the mail is marked as unread by that run
    mail_waits       due work for a run whose wait could be ended by mail that is there
"""

import json
from typing import NamedTuple

from ...domain.commands import sessions
from ...domain.definitions.routing import Routing
from ...domain.definitions.steps.signals import WaitForSignal
from ...domain.events.lifecycle import Dispatched
from ...domain.run.aggregate import Run
from ...domain.scheduling import mail
from ...domain.scheduling.seats import seat_of
from ..database import wakeups
from ..database.writes import Write
from . import lanes


class SessionRow(NamedTuple):
    """All that a sender needs to know, so that it never loads the run."""

    run_id: str
    terms: str
    is_stopped: int
    models: str
    """The open waits that have a model, as JSON."""
    priority: int
    seat: int
    """The place of the due work that tells the run of mail."""


def row_of(run: Run) -> SessionRow | None:
    if not mail.holds_session(run):
        return None
    steps = [wait.step_run.step for wait in mail.waits(run)] if run.definition.code else []
    modelled = [step for step in steps if isinstance(step, WaitForSignal) and step.payload_schema]
    return SessionRow(
        run.id,
        _terms(run.definition.name, routing := run.progress.origin.routing),
        int(mail.is_stopped(run)),
        json.dumps([step.model_dump(exclude_defaults=True) for step in modelled]),
        routing.priority,
        seat_of(routing),
    )


def terms_of(start: Dispatched) -> str:
    """What every signal to a session must agree on with its run."""
    return _terms(start.workflow, start.routing)


def _terms(workflow: str, routing: Routing) -> str:
    charge_to = sorted(routing.shared_budgets)
    return json.dumps({"workflow": workflow, "tenant": routing.tenant, "charge_to": charge_to})


def project(write: Write, run: Run, before: SessionRow | None, after: SessionRow | None) -> None:
    tie = run.progress.session
    assert tie is not None
    if after and after != before:
        write.rows["sessions"].append({"id": tie.id, **after._asdict()})
        if not before:
            expect_holder(write, tie.id, None)
    elif before and tie.successor_id:  # In the log too, it ends before the next run begins.
        write.events.sort(key=lambda event: event.stream_id != run.id)
    elif before and not after:
        free(write, run)
    # A handover that leaves nothing unanswered is no news to the many who may be waiting.
    if (run.has_ended or tie.has_left) and (tie.unanswered or not tie.successor_id):
        write.notices.add((wakeups.ENDED, tie.id))
    for _, names, needed in () if run.progress.unread_since else mail.waits(run):
        wait = {"id": tie.id, "slot": lanes.MAIL}
        write.rows["mail_waits"].append(wait | {"names": json.dumps(names), "needed": needed})


def expect_holder(write: Write, session_id: str, run_id: str | None) -> None:
    """A write concerns one session at most, so this replaces what it expected before."""
    write.rows["holders"] = [{"id": session_id, "run_id": run_id, "models": None}]
    write.claims.add(("session", session_id))


def expect_as_before(write: Write, holder: SessionRow) -> None:
    """For a sender who has not looked: the row is the same, and the inbox has nothing earlier."""
    write.rows["holders"][0]["models"] = holder.models


def free(write: Write, run: Run) -> None:
    tie = run.progress.session
    assert tie is not None
    row = {"id": tie.id, "run_id": run.id, "must_be_empty": sessions.passes_mail_on(run)}
    write.rows["freed_sessions"].append(row | {"taken": len(write.rows.get("taken_mail", ()))})
    write.claims.add(("session", tie.id))
