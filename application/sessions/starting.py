"""Starting a session's run: for a signal that finds none, or in the commit that ends the last."""

import secrets
from datetime import datetime

from ...domain.commands import children, progression, sessions
from ...domain.events.lifecycle import Dispatched
from ...domain.run.aggregate import Run
from ...domain.scheduling import mail
from ...domain.values import ids
from ...infrastructure.database.writes import Write
from ...infrastructure.event_log.reader import LogReader
from ...infrastructure.event_log.run_repository import Tracked
from ...infrastructure.inbox import mailbox
from ...infrastructure.projections import receipt_table, session_table
from ...infrastructure.store import Store


def start(store: Store, first: Dispatched, write: Write) -> None:
    run = progression.begin(first, store.definition(first.definition_hash))
    Tracked.new(run).save(write)
    if not mail.holds_session(run):  # It ended as it began.
        session_table.free(write, run)


def follow(store: Store, tracked: Tracked, write: Write) -> None:
    """Whoever has changed a session's run calls this before saving it."""
    run, tie, was_held = tracked.run, tracked.run.progress.session, tracked.stored.session
    assert tie is not None
    if was_held and not (was_held.is_stopped and run.has_ended):
        _stop_with_children(store, run)
    if was_held and sessions.passes_mail_on(run):
        _hand_over(store, run, tie.id, write)
    elif not was_held and mail.holds_session(run):
        require_free(store, run, "continued")


def require_free(store: Store, run: Run, verb: str) -> None:
    """For a run that is about to hold its session, and does not yet."""
    holder = (
        run.progress.session and mailbox.address(store.database, run.progress.session.id).holder
    )
    if holder and holder.run_id != run.id:
        raise sessions.taken_by_another(run, holder.run_id, verb)


def first_event(log: LogReader, run_id: str) -> Dispatched:
    (first,) = log.runs.history(run_id, up_to=1)
    assert isinstance(first, Dispatched)
    return first


def renewed(first: Dispatched, now: datetime) -> Dispatched:
    """The same start, for a run that begins now."""
    return first.model_copy(update={"originator_id": new_run_id(now), "timestamp": now})


def new_run_id(now: datetime) -> str:
    return ids.new_run_id(now, secrets.randbits(62))


def _stop_with_children(store: Store, run: Run) -> None:
    waiting, seen = children.failed_with(run), {run.id}
    while waiting:
        if (run_id := waiting.pop()) not in seen:
            seen.add(run_id)
            if isinstance(found := store.runs.get_many({run_id: None}).get(run_id), Tracked):
                if sessions.stop_with(run, found.run):
                    return
                waiting += children.failed_with(found.run)


def _hand_over(store: Store, run: Run, session_id: str, write: Write) -> None:
    taken = {*receipt_table.rows_of(run, run.new_events)}
    if unread := mailbox.oldest(store.database, session_id, but=taken):
        # It may have come since the old run's time was read. A wait must not time out before it.
        first = renewed(unread.start or first_event(store, run.id), max(run.now, unread.sent_at))
        sessions.hand_over(run, first.originator_id)
        start(store, first, write)
        session_table.expect_holder(write, session_id, run.id)
