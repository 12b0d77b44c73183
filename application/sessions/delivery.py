"""Putting a signal into a session's mailbox, and starting its run if it has none."""

import json

from ...domain.commands import sessions
from ...domain.commands.sessions import Mail
from ...domain.definitions.steps.signals import WaitForSignal
from ...domain.errors import ReinsError, RunEndedError, RunStateError
from ...domain.scheduling import mail as mail_rules
from ...infrastructure.database import wakeups
from ...infrastructure.database.writes import Write
from ...infrastructure.event_log.reader import LogReader
from ...infrastructure.event_log.sized_cache import SizedCache
from ...infrastructure.inbox import inbox_commands, mailbox
from ...infrastructure.inbox.inbox_commands import InboxMail
from ...infrastructure.inbox.mailbox import Address
from ...infrastructure.projections import session_table
from ...infrastructure.projections.session_table import SessionRow
from ...infrastructure.store import Store
from ..registry import signal_models
from ..registry.catalog import Catalog, Entry
from ..registry.registry import Registry
from . import starting


class Delivery:
    def __init__(self, store: Store, catalog: Catalog, registry: Registry) -> None:
        self._store = store
        self._catalog = catalog
        self._registry = registry
        self._holders = SizedCache[tuple[SessionRow, bool]]()
        """As last seen, and whether that was as the time before."""

    def send(self, session_id: str, mail: Mail) -> str:
        """Returns the run that it was first given to. A write that is resent is its own repeat."""
        store = self._store
        store.database.before_write()
        holder, is_steady = self._holders.pop(session_id) or (None, False)
        if holder and is_steady and self._send_unseen(session_id, holder, mail):
            self._remember(session_id, holder, is_steady=True)
            return holder.run_id
        for write in store.writer.tries():
            while (found := _address(store, session_id, mail)).has_commands:
                self.absorb(session_id)
            if not (given_to := found.given_to):
                self.check(store, found, mail)
                if found.reserved_until < store.clock.seconds():
                    found = found._replace(reserved_id=None)
                given_to = (
                    found.holder.run_id if found.holder else found.reserved_id or mail.given_to
                )
                self._put(write, session_id, found, mail.model_copy(update={"given_to": given_to}))
        if found.holder:
            self._remember(session_id, found.holder, is_steady=found.holder == holder)
        assert given_to is not None
        return given_to

    def check(self, log: LogReader, found: Address, mail: Mail) -> None:
        """Raise what the sender can be told now."""
        holder = found.holder
        if mail.start is None and (holder is None or holder.run_id != mail.given_to):
            raise RunEndedError(f"Run {mail.given_to} takes no more signals: it has ended.")
        if holder is None:
            return
        require_terms(holder.terms, holder.run_id, mail)
        if holder.is_stopped and mail_rules.is_stopped(run := log.runs.get(holder.run_id).run):
            raise sessions.stop_of(run, log.cost_unit())
        if not found.has_backlog:  # Otherwise it is not for the wait that is open.
            steps = map(WaitForSignal.model_validate, json.loads(holder.models))
            workflow = json.loads(holder.terms)["workflow"]
            signal_models.check_against(steps, workflow, mail.name, mail.payload, self._registry)

    def absorb(self, session_id: str) -> None:
        """Move what users' transactions have sent from the inbox to the mailbox, in order."""
        while waiting := inbox_commands.oldest(self._store.database, [session_id]):
            number, command = waiting[session_id]
            assert isinstance(command, InboxMail)
            for definition, routing in command.definitions:
                self._catalog.record_entry(Entry(definition, routing))
            for write in self._store.writer.tries():
                self._put_late(write, session_id, command.mail)
                inbox_commands.remove(write, session_id, number)

    def _send_unseen(self, session_id: str, holder: SessionRow, mail: Mail) -> bool:
        """A conversation's turn, in one round trip. False if the session must be read first."""
        found, write = Address(holder), Write()
        try:
            self.check(self._store, found, mail)
        except ReinsError:
            return False
        self._put(write, session_id, found, mail.model_copy(update={"given_to": holder.run_id}))
        session_table.expect_as_before(write, holder)
        # Then whoever waits for the reply need not look for it at first.
        news = self._store.database.wakeups
        news.expect(wakeups.ENDED, mail.token)
        news.expect(wakeups.ENDED, session_id)
        is_sent = False
        try:
            is_sent = self._store.writer.commit(write) is None
        finally:
            if not is_sent:
                news.publish(wakeups.ENDED, mail.token)
        return is_sent

    def _remember(self, session_id: str, holder: SessionRow, *, is_steady: bool) -> None:
        if not holder.is_stopped:
            self._holders.keep(session_id, (holder, is_steady), len(holder.models))

    def _put_late(self, write: Write, session_id: str, mail: Mail) -> None:
        """Its sender was told that it is accepted. So a stopped run's mailbox takes it too."""
        found = _address(self._store, session_id, mail)
        if found.given_to:
            return
        if holder := found.holder:
            try:
                require_terms(holder.terms, holder.run_id, mail)
            except RunStateError as refusal:
                tracked = self._store.runs.get(holder.run_id)
                sessions.refuse(tracked.edit().at(self._store.clock.now()), mail, str(refusal))
                tracked.save(write)
                return
        self._put(write, session_id, found, mail)

    def _put(self, write: Write, session_id: str, found: Address, mail: Mail) -> None:
        if found.holder:
            mailbox.put(write, session_id, mail, found.holder.run_id)
            return
        assert mail.start is not None
        run_id = found.reserved_id or mail.start.originator_id
        starting.start(self._store, mail.start.model_copy(update={"originator_id": run_id}), write)
        mailbox.put(write, session_id, mail, None)
        write.rows["first_runs"].append({"id": session_id, "run_id": run_id})


def _address(log: LogReader, session_id: str, mail: Mail) -> Address:
    return mailbox.address(log.reader, session_id, mail.token, mail.name)


def require_terms(terms: str, run_id: str, mail: Mail) -> None:
    """Or a signal could spend from another's budget, or be read by another's workflow."""
    if mail.start and (asked := session_table.terms_of(mail.start)) != terms:
        held, wanted = json.loads(terms), json.loads(asked)
        term = next(term for term in held if held[term] != wanted[term])
        raise RunStateError(
            f"The session {mail.start.session!r} belongs to run {run_id}, whose {term} is "
            f"{held[term] or None!r}, not {wanted[term] or None!r}. "
            "Use another key, or end this session first."
        )
