"""Checking the signals that wait for sessions. The log cannot rebuild them, only their due work."""

from collections.abc import Iterator

from ....domain.errors import DamagedStreamError
from ....domain.run.aggregate import Run
from ....domain.scheduling import mail
from ....domain.scheduling.seats import seat_of
from ...database.writes import Row
from ...inbox import mailbox
from ...projections import lanes, work_queue
from ..reading import Moment, read
from .findings import Difference, Finding


def findings(moment: Moment) -> Iterator[Finding]:
    for session_id, body in moment.rows("mailbox"):
        try:
            mailbox.unpacked(session_id, body)
        except DamagedStreamError as error:
            yield Finding(None, [Difference("reins_mailbox", session_id, str(error))])


def missing_work(moment: Moment, run: Run, stored: list[Row]) -> list[Row]:
    """What would tell the run of mail that it waits for, if nothing does."""
    tie, waits = run.progress.session, [] if run.progress.unread_since else mail.waits(run)
    if not (tie and waits) or any(row["slot"] == lanes.MAIL for row in stored):
        return []
    names = {name for (name,) in read(moment, "mail_names", id=tie.id)}
    if not any(len(names.intersection(wait.names)) >= wait.needed for wait in waits):
        return []
    routing = run.progress.origin.routing
    return [
        work_queue.chore(run.id, lanes.MAIL, moment.now, None, routing.priority, seat_of(routing))
    ]
