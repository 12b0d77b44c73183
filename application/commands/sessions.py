"""Signalling a session, and ending one."""

import copy
from collections.abc import Generator
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple, Self

from ...domain import arguments
from ...domain.commands import sessions
from ...domain.commands.sessions import Mail
from ...domain.definitions.definition import Definition
from ...domain.events.lifecycle import Dispatched
from ...domain.run.aggregate import Run
from ...domain.run.session_tie import session_id
from ...domain.scheduling import mail as mail_rules
from ...domain.values import receipts
from ...domain.values.receipts import Receipt, ReceiptId
from ...infrastructure.event_log.reader import LogReader
from ...infrastructure.inbox import mailbox
from ..options import RunOptions
from ..registry import signal_models
from ..registry.blueprint import Blueprint
from ..registry.catalog import Entry
from ..runtime import Runtime
from ..sessions import posting, starting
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


def is_for_the_mailbox(log: LogReader, run: Run, idempotency_key: str | None) -> bool:
    """Of a signal to this run's id. The session knows its repeats, even once the run has left."""
    if mail_rules.is_reached_by_mail(run):
        return True
    if (tie := run.progress.session) is None or idempotency_key is None:
        return False
    return bool(mailbox.address(log.reader, tie.id, receipts.token(idempotency_key, 0)).given_to)


def signal_run(runtime: Runtime, log: LogReader | None, run: Run, sent: Sent) -> Receipt:
    """It joins the session's other signals, if the run still holds that."""
    assert run.progress.session is not None
    _check_payload(runtime, run.definition, sent)
    mail = sent.as_mail(runtime.clock.now(), run.id, None)
    return _send(runtime, log, run.progress.session.id, mail, [])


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
        given_to = posting.post(
            runtime.delivery, runtime.database, log, addressee, mail, unrecorded
        )
    else:
        given_to = runtime.delivery.send(addressee, mail)
    return ReceiptId(addressee, mail.token).given_to(given_to)


def _check_payload(runtime: Runtime, definition: Definition, sent: Sent) -> None:
    steps, registry = definition.steps, runtime.registry
    signal_models.check_against(steps, definition.name, sent.name, sent.payload, registry)


def _key(key: object) -> str:
    return arguments.name(key, "A session's key")
