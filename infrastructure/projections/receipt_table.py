"""Where each message is in its run's history, so that whoever waits for a reply reads one row.

A signal has a row only if a `receive` took it, or it was sent to a session.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from ...domain.events.code import StartedOver
from ...domain.events.lifecycle import Signaled, SignalRefused
from ...domain.events.messages import Replied, SignalTaken
from ...domain.run.aggregate import Run, RunEvent
from ..database import wakeups
from ..database.writes import Row, Write

_TOLD_OF = frozenset({Signaled, SignalRefused, SignalTaken, Replied, StartedOver})
_NOTHING_KNOWN = {"given_to": None, "after_visit": None, "closed_by": None}


def project(write: Write, run: Run, events: Sequence[RunEvent]) -> bool:
    """Returns whether any of the events is about signals."""
    if _TOLD_OF.isdisjoint(map(type, events)):
        return False
    for token, row in rows_of(run, events).items():
        write.rows["receipts"].append(row)
        if row["given_to"] and row["session_id"]:
            write.rows["taken_mail"].append({"id": row["session_id"], "token": token})
        write.notices.add((wakeups.ENDED, token if row["closed_by"] else taking_notice(token)))
    return True


def rows_of(run: Run, events: Iterable[RunEvent]) -> dict[str, Row]:
    rows: dict[str, Row] = {}
    for event in events:
        if type(event) in _TOLD_OF:
            note(rows, run, event)
    return rows


def note(rows: dict[str, Row], run: Run, event: RunEvent) -> None:
    """Add what the event tells to the rows, which are by token. What is known never changes."""
    if not (run.progress.session or run.definition.code):  # It may be a fork of a session's run.
        return
    for token, known in _news(event):
        session_id = run.progress.session.id if run.progress.session else None
        blank = {"run_id": run.id, "token": token, "session_id": session_id} | _NOTHING_KNOWN
        rows[token] = rows.get(token, blank) | known


def taking_notice(token: str) -> str:
    """Only those who read a message's stream care that it was taken."""
    return f"{token}+"


def _news(event: RunEvent) -> Iterator[tuple[str, dict[str, Any]]]:
    match event:
        case Signaled(session_token=str(token)):
            yield token, {"given_to": event.given_to}
        case SignalRefused(token=str(token), given_to=str()):
            yield token, {"given_to": event.given_to, "closed_by": event.version}
        case SignalTaken():
            closed_by = None if event.expects_reply else event.version
            yield event.token, {"after_visit": event.after_visit, "closed_by": closed_by}
        case Replied():
            yield event.token, {"closed_by": event.version}
        case StartedOver():
            yield from ((token, {"closed_by": event.version}) for token in event.unanswered)
