"""Signalling a session in a user's own transaction.

The signal waits in the inbox, until `Delivery.absorb` moves it to the session's mailbox.
"""

from ...domain.commands.sessions import Mail
from ...domain.events.lifecycle import Dispatched
from ...infrastructure.database.base import Database
from ...infrastructure.event_log.reader import LogReader
from ...infrastructure.inbox import inbox_commands, mailbox
from ...infrastructure.inbox.inbox_commands import InboxMail, InboxReferral
from ...infrastructure.projections import session_table
from ..registry.catalog import Entry
from . import starting
from .delivery import Delivery, require_terms


def post(
    delivery: Delivery,
    database: Database,
    log: LogReader,
    addressee: str,
    mail: Mail,
    unrecorded: list[Entry],
) -> str:
    """`log` is the caller's connection. Returns the run that the signal is given to."""
    found = mailbox.address(log.reader, addressee, mail.token, mail.name)
    if found.given_to:
        return found.given_to
    delivery.check(log, found, mail)
    proposed = starting.new_run_id(mail.sent_at)
    if found.holder:
        given_to = found.holder.run_id
    else:
        ahead = _first_start(log, addressee) if found.has_commands else None
        given_to = mailbox.reserve(database, log.reader, addressee, proposed, keeps=bool(ahead))
        if ahead:
            require_terms(session_table.terms_of(ahead), given_to, mail)
    # The run may have ended by the time that this is read, so it needs a start of its own.
    start = mail.start or starting.renewed(starting.first_event(log, given_to), mail.sent_at)
    mail = mail.model_copy(update={"given_to": given_to, "start": start})
    inbox_commands.post(
        log.reader, addressee, InboxMail(kind="mail", mail=mail, definitions=tuple(unrecorded))
    )
    if given_to == proposed or not found.has_commands:
        inbox_commands.post(
            log.reader, given_to, InboxReferral(kind="referral", session_id=addressee)
        )
    return given_to


def unstarted(log: LogReader, run_id: str) -> Dispatched | None:
    """The first event of a session's run that is still to come out of the inbox."""
    _, command = inbox_commands.oldest(log.reader, [run_id]).get(run_id, (0, None))
    return _first_start(log, command.session_id) if isinstance(command, InboxReferral) else None


def _first_start(log: LogReader, addressee: str) -> Dispatched | None:
    _, command = inbox_commands.oldest(log.reader, [addressee]).get(addressee, (0, None))
    return command.mail.start if isinstance(command, InboxMail) else None
