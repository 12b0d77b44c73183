"""Signalling a session, and ending one."""

import copy
from collections.abc import Generator
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from typing import NamedTuple, Self

from ...domain import arguments
from ...domain.commands import sessions
from ...domain.commands.sessions import Mail
from ...domain.definitions.definition import Definition
from ...domain.events.lifecycle import Dispatched
from ...domain.run.aggregate import Run
from ...domain.run.session_tie import session_id
from ...domain.scheduling import mail as mail_rules
from ...domain.values.receipts import Receipt, ReceiptId
from ...infrastructure.event_log.reader import LogReader
from ...infrastructure.inbox import inbox_commands, mailbox
from ...infrastructure.inbox.inbox_commands import InboxMail, InboxReferral
from ...infrastructure.projections import session_table
from ..options import RunOptions
from ..registry import signal_models
from ..registry.blueprint import Blueprint
from ..registry.catalog import Entry
from ..runtime import Runtime
from ..sessions import delivery, starting
from . import controlling, dispatching


@dataclass(frozen=True, slots=True)
class Session:
    """What `app.signal` takes in place of a run id. Making one stores nothing."""

    key: str
    _start: tuple[Blueprint | str, dict[str, bytes], RunOptions] = field(repr=False, hash=False)

    def __await__(self) -> Generator[None, None, Self]:
        """Under `app.aio`, where every other call is awaited, this one may be too."""
        yield from ()
        return self


class Sent(NamedTuple):
    token: str
    name: str
    payload: bytes

    def as_mail(self, sent_at: datetime, given_to: str, start: Dispatched | None) -> Mail:
        return Mail(**self._asdict(), sent_at=sent_at, given_to=given_to, start=start)


def session(
    runtime: Runtime, target: Blueprint | str, key: object, state: object, options: RunOptions
) -> Session:
    dispatching.Request(runtime, target, options)  # It checks them.
    return Session(_key(key), (target, dispatching.initial(state), copy.deepcopy(options)))


def signal(runtime: Runtime, log: LogReader | None, target: Session, sent: Sent) -> Receipt:
    """`log` is the caller's own transaction, if it gave one."""
    workflow, state, options = target._start  # noqa: SLF001 (it is no public part of a session)
    request = dispatching.Request(runtime, workflow, options)
    entry, unrecorded = request.entry_through(log) if log else (request.entry(), [])
    _check_payload(runtime, entry.definition, sent)
    first = request.first_event(entry, None, state)
    first = first.model_copy(update={"session": target.key})
    mail = sent.as_mail(first.timestamp, first.originator_id, first)
    return _send(runtime, log, session_id(target.key), mail, unrecorded)


def signal_run(runtime: Runtime, log: LogReader | None, run: Run, sent: Sent) -> Receipt:
    """It joins the session's other signals, if the run still holds that."""
    assert run.progress.session is not None
    _check_payload(runtime, run.definition, sent)
    mail = sent.as_mail(runtime.clock.now(), run.id, None)
    return _send(runtime, log, run.progress.session.id, mail, [])


def unstarted(log: LogReader, run_id: str) -> Dispatched | None:
    """The first event of a session's run that is still to come out of the inbox."""
    _, command = inbox_commands.oldest(log.reader, [run_id]).get(run_id, (0, None))
    return _first_start(log, command.session_id) if isinstance(command, InboxReferral) else None


def signal_unstarted(runtime: Runtime, log: LogReader, first: Dispatched, sent: Sent) -> Receipt:
    now = runtime.clock.now()
    mail = sent.as_mail(now, first.originator_id, starting.renewed(first, now))
    return _send(runtime, log, session_id(first.session or ""), mail, [])


def end(runtime: Runtime, key: object) -> None:
    addressee = session_id(_key(key))
    runtime.database.before_write()
    runtime.delivery.absorb(addressee)
    while holder := mailbox.address(runtime.database, addressee).holder:
        run = runtime.change(holder.run_id, sessions.end)
        tie = run.progress.session
        if tie and tie.has_left and not tie.successor_id:  # Or it had ended, and may have an heir.
            if not mail_rules.is_stopped(run):
                controlling.cancel_descendants(runtime, run)
            return


def _send(
    runtime: Runtime, log: LogReader | None, addressee: str, mail: Mail, unrecorded: list[Entry]
) -> Receipt:
    if log:
        given_to = _post(runtime, log, addressee, mail, unrecorded)
    else:
        given_to = runtime.delivery.send(addressee, mail)
    return ReceiptId(addressee, mail.token).given_to(given_to)


def _post(
    runtime: Runtime, log: LogReader, addressee: str, mail: Mail, unrecorded: list[Entry]
) -> str:
    """Leave it in the inbox, through the caller's own connection. Returns whom it is given to."""
    found = mailbox.address(log.reader, addressee, mail.token, mail.name)
    if found.given_to:
        return found.given_to
    runtime.delivery.check(log, found, mail)
    proposed, database = starting.new_run_id(mail.sent_at), runtime.database
    if found.holder:
        given_to = found.holder.run_id
    else:
        ahead = _first_start(log, addressee) if found.has_commands else None
        given_to = mailbox.reserve(database, log.reader, addressee, proposed, keeps=bool(ahead))
        if ahead:
            delivery.require_terms(session_table.terms_of(ahead), given_to, mail)
    # The run may have ended by the time that this is read, so it needs a start of its own.
    start = mail.start or starting.renewed(starting.first_event(log, given_to), mail.sent_at)
    mail = mail.model_copy(update={"given_to": given_to, "start": start})
    post = partial(inbox_commands.post, log.reader)
    post(addressee, InboxMail(kind="mail", mail=mail, definitions=tuple(unrecorded)))
    if given_to == proposed or not found.has_commands:
        post(given_to, InboxReferral(kind="referral", session_id=addressee))
    return given_to


def _first_start(log: LogReader, addressee: str) -> Dispatched | None:
    _, command = inbox_commands.oldest(log.reader, [addressee]).get(addressee, (0, None))
    return command.mail.start if isinstance(command, InboxMail) else None


def _check_payload(runtime: Runtime, definition: Definition, sent: Sent) -> None:
    steps, registry = definition.steps, runtime.registry
    signal_models.check_against(steps, definition.name, sent.name, sent.payload, registry)


def _key(key: object) -> str:
    return arguments.name(key, "A session's key")
