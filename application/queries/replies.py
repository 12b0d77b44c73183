"""What has become of a signal, and waiting for its reply."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple

from ...domain.arguments import Duration
from ...domain.commands import sessions
from ...domain.definitions.steps.view import Signal
from ...domain.errors import NoReplyError, ReinsError, ResultTimeoutError, UnknownReceiptError
from ...domain.events.code import StartedOver
from ...domain.events.lifecycle import Signaled, SignalRefused
from ...domain.events.messages import Replied, SignalTaken
from ...domain.run.aggregate import Run
from ...domain.scheduling import mail
from ...domain.status import Status
from ...domain.values import codec
from ...domain.values.receipts import ReceiptId
from ...infrastructure.database import wakeups
from ...infrastructure.event_log import mapper, paging
from ...infrastructure.event_log.run_repository import Tracked
from ..runtime import Runtime
from .waiting import Wait


class MessageStatus(NamedTuple):
    """A message's steps are those numbered above `after_step` and, once it is set, `last_step`."""

    run_id: str
    """The run that has it, or in whose line it waits."""
    after_step: int | None = None
    """None until it is taken."""
    last_step: int | None = None
    reply: bytes | None = None
    error: ReinsError | None = None
    """Why no reply will come, unless the run is retried or continued."""


class _Whereabouts(NamedTuple):
    """A row of the statement `receipt`."""

    place: str
    run_id: str
    status: str | None
    version: int | None
    after_visit: int | None
    closed_by: int | None
    topic: str | None
    body: bytes | None


class ReceiptWatch:
    def __init__(self, runtime: Runtime, receipt: object) -> None:
        self.id = ReceiptId.of(receipt)
        self._runtime = runtime
        self._known: Tracked | None = None
        self._signal: tuple[str, Signal] | None = None
        """With its name, once it has been found among a run's unread signals."""

    @property
    def notices(self) -> tuple[str, str]:
        """On the channel `ENDED`: those that may mean a reply, or that none will come."""
        return self.id.addressee, self.id.token

    def look(self) -> MessageStatus:
        while (status := self._look()) is None:
            pass
        return status

    def is_unread_in(self, run: Run) -> bool:
        """Of a signal that a look has found among that run's unread ones."""
        if self._signal is None:
            return False
        (name, signal), signals = self._signal, run.progress.signals
        return name in signals and signals.oldest(name).version <= signal.version

    def _look(self) -> MessageStatus | None:
        """None if things moved on between two reads."""
        database = self._runtime.database
        if database.is_old():  # Whoever gives out a receipt has upgraded it.
            raise self._unknown()
        rows = database.fetch("receipt", id=self.id.addressee, token=self.id.token)
        found = {row[0]: _Whereabouts(*row) for row in rows}
        if message := found.get("history") or found.get("mailbox"):
            return self._closed(message) if message.closed_by else self._open(message)
        if "inbox" in found:
            self._runtime.inbox.process([self.id.addressee])
            return None
        if "run" not in found:
            raise self._unknown()
        run = self._load(found["run"])
        return self._plain(run) if run else None

    def _closed(self, message: _Whereabouts) -> MessageStatus:
        run_id, after = message.run_id, message.after_visit
        event = mapper.to_event(run_id, *message[-3:])  # type: ignore[arg-type]
        match event:
            case Replied():
                return MessageStatus(run_id, after, event.last_visit, event.value)
            case StartedOver():
                error = self._no_reply(f"run {run_id} started over without answering it.")
                return MessageStatus(run_id, after, event.last_visit, error=error)
            case SignalTaken():
                return MessageStatus(run_id, after, after, error=self._not_received(run_id))
        return MessageStatus(run_id, error=self._refused(event))

    def _open(self, message: _Whereabouts) -> MessageStatus | None:
        is_taken = message.after_visit is not None
        status = MessageStatus(message.run_id, message.after_visit)
        # The run of a session that was ended takes no more mail, however long it cleans up.
        may_be_left = message.place == "mailbox" and message.status == Status.COMPENSATING
        if not (may_be_left or (message.status and Status(message.status).has_ended)):
            return status
        if not (run := self._load(message)):
            return None
        if not run.has_ended and mail.holds_session(run):
            return status
        return status._replace(error=self._ended(run, is_taken=is_taken))

    def _plain(self, run: Run) -> MessageStatus:
        """A signal that was sent to a run has no row, unless `receive` has taken it."""
        signals = run.progress.signals
        if self._signal is None:
            unread = ((name, each) for name, queue in signals.plain().items() for each in queue)
            self._signal = next((each for each in unread if each[1].token == self.id.token), None)
        if self.is_unread_in(run):
            error = self._ended(run, is_taken=False) if run.has_ended else None
            return MessageStatus(run.id, error=error)
        if self._signal:
            return MessageStatus(run.id, error=self._not_received(run.id))
        return MessageStatus(run.id, error=self._from_history(run))

    def _from_history(self, run: Run) -> NoReplyError:
        database = self._runtime.database
        for entry in paging.stream(database, run.id):
            event = entry.topic in (Signaled.TOPIC, SignalRefused.TOPIC) and entry.event(database)
            if isinstance(event, Signaled) and event.token == self.id.token:
                return self._not_received(run.id)
            if isinstance(event, SignalRefused) and event.token == self.id.token:
                return self._refused(event)
        raise self._unknown()

    def _load(self, seen: _Whereabouts) -> Run | None:
        """The run, if it is still as it was seen."""
        known = self._known if self._known and self._known.run.id == seen.run_id else None
        if not known or known.run.version != seen.version:
            is_behind = known and known.run.version < (seen.version or 0)
            known, _ = self._runtime.store.runs.find(seen.run_id, known if is_behind else None)
        if known is None and seen.version is None:
            raise self._unknown()
        self._known = known
        return known.run if known and known.run.version == seen.version else None

    def _ended(self, run: Run, *, is_taken: bool) -> ReinsError:
        if mail.holds_session(run):
            return sessions.stop_of(run, self._runtime.cost_unit())
        tie, failure = run.progress.session, run.progress.failure
        if tie and tie.has_left and not tie.successor_id:
            return self._no_reply(f"the session {tie.key!r} was ended.")
        how = "was cancelled" if run.status is Status.CANCELLED else run.status
        without = "answering" if is_taken else "reading"
        return self._no_reply(f"run {run.id} {how} without {without} it. {failure or ''}".strip())

    def _refused(self, refusal: SignalRefused) -> NoReplyError:
        return self._no_reply(f"it was refused. {refusal.reason}")

    def _not_received(self, run_id: str) -> NoReplyError:
        return self._no_reply(f"run {run_id} read it, but not with run.receive.")

    def _no_reply(self, reason: str) -> NoReplyError:
        return NoReplyError(f"The signal {self.id} gets no reply: {reason}")

    def _unknown(self) -> UnknownReceiptError:
        return UnknownReceiptError(
            f"There is no receipt {self.id}. Its run has been purged, or the transaction that "
            "sent it has not been committed."
        )


class ReplyWait(Wait[Any]):
    def __init__(self, runtime: Runtime, receipt: object, timeout: Duration | None) -> None:
        super().__init__(timeout)
        self._watch = ReceiptWatch(runtime, receipt)
        self._wakeups = runtime.database.wakeups

    @contextmanager
    def subscription(self, wake: Callable[[], object]) -> Iterator[None]:
        with ExitStack() as stack:
            for notice in self._watch.notices:
                stack.enter_context(self._wakeups.subscription(wakeups.ENDED, notice, wake))
            is_to_come = partial(self._wakeups.is_still_to_come, wakeups.ENDED)
            self.is_known_to_be_early = all(map(is_to_come, self._watch.notices))
            yield

    def look(self) -> tuple[Any] | None:
        status = self._watch.look()
        if status.reply is not None:
            return (codec.decode(status.reply),)
        if status.error:
            raise status.error
        if self.pause() <= 0:
            is_unread = status.after_step is None
            where = "It is unread." if is_unread else f"Run {status.run_id} has read it."
            raise ResultTimeoutError(
                f"The signal {self._watch.id} has no reply after {self.timeout:g} s. {where}"
            )
        return None
