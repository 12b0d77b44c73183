"""Turning commands from users' own transactions into events.

Whoever next looks at a run does this, so such a command is visible at once, with no worker.
"""

from collections.abc import Collection

from ..domain.commands import progression, signals
from ..domain.errors import (
    BudgetExceededError,
    DatabaseError,
    DatabaseUnavailableError,
    PayloadError,
    RunEndedError,
)
from ..domain.values import ids, receipts
from ..domain.values.ids import RunId
from ..infrastructure.database.writes import Write, turn_after
from ..infrastructure.event_log.run_repository import Tracked, not_found
from ..infrastructure.inbox import inbox_commands
from ..infrastructure.inbox.inbox_commands import (
    InboxDispatch,
    InboxMail,
    InboxReferral,
    InboxSignal,
)
from ..infrastructure.logger import logger
from ..infrastructure.store import Store
from .registry import signal_models
from .registry.catalog import Catalog, Entry
from .registry.registry import Registry
from .sessions.delivery import Delivery

_RUNS_AT_ONCE = 500


class Inbox:
    def __init__(
        self, store: Store, catalog: Catalog, registry: Registry, delivery: Delivery
    ) -> None:
        self._store = store
        self._catalog = catalog
        self._registry = registry
        self._delivery = delivery

    def load(self, run_id: str, known: Tracked | None = None) -> Tracked:
        """The run, with every command that has been committed for it."""
        runs = self._store.runs
        tracked, has_commands = runs.find(run_id, known) if known else runs.recall(run_id)
        if has_commands:
            self.process([run_id])
            tracked, _ = runs.find(run_id, tracked)
        if tracked is None:
            raise not_found(run_id)
        return tracked

    def process_for(self, run_id: RunId) -> str:
        """Returns the id, checked."""
        if inbox_commands.oldest(self._store.database, [checked := ids.run_id(run_id)]):
            self.process([checked])
        return checked

    def process_all(self) -> None:
        run_ids = [run_id for (run_id,) in self._store.database.fetch("streams_in_inbox")]
        for at in range(0, len(run_ids), _RUNS_AT_ONCE):
            self.process_readable(run_ids[at : at + _RUNS_AT_ONCE])

    def process_readable(self, run_ids: Collection[str]) -> None:
        """A run whose history or command is damaged is named in the log, and holds up no other."""
        try:
            self.process(run_ids)
        except DatabaseUnavailableError:
            raise
        except DatabaseError as error:
            for run_id in run_ids:
                if len(run_ids) > 1:
                    self.process_readable([run_id])
                else:
                    logger.error(
                        "Run %s was set aside: %s", run_id, error, extra={"run_id": run_id}
                    )

    def process(self, run_ids: Collection[str]) -> None:
        """Each run is read before its command, so its version fences any rival for that command.

        This retries by itself, and not with `Writer.tries`, to put 500 runs in one commit.
        """
        store, conflicts = self._store, 0
        if store.database.keeps_format and store.database.is_behind:
            return  # Writing would upgrade it.
        known: dict[str, Tracked | None] = dict.fromkeys(sorted(run_ids))
        if len(known) == 1:
            known = {run_id: store.runs.recall(run_id)[0] for run_id in known}
        while known:
            found, writes = store.runs.get_many(known), []
            waiting, known = inbox_commands.oldest(store.database, known), {}
            turn = turn_after(conflicts, "inbox", store.clock.seconds())
            for run_id, (number, command) in waiting.items():
                if isinstance(tracked := found.get(run_id), DatabaseError):
                    raise tracked
                known[run_id] = tracked
                writes.append(write := Write())
                if isinstance(command, InboxMail | InboxReferral):
                    self._delivery.absorb(getattr(command, "session_id", run_id))
                elif decided := self._decided(tracked, command):
                    decided.save(write, turn=turn)
                else:
                    write.expect(run_id, 0)
                inbox_commands.remove(write, run_id, number)
            for verdict in (verdicts := store.writer.commit_each(writes)):
                if isinstance(verdict, DatabaseError):
                    raise verdict
            conflicts = conflicts + 1 if any(verdicts) else 0

    def _decided(
        self, tracked: Tracked | None, command: InboxDispatch | InboxSignal
    ) -> Tracked | None:
        if isinstance(command, InboxDispatch):
            for definition, routing in command.definitions:
                self._catalog.record_entry(Entry(definition, routing))
            definition = self._store.definition(command.event.definition_hash)
            return Tracked.new(progression.begin(command.event, definition))
        return tracked and self._signalled(tracked, command)  # With no run, it has been purged.

    def _signalled(self, tracked: Tracked, command: InboxSignal) -> Tracked:
        trial, name, key = tracked.copy(), command.name, command.idempotency_key
        nonce = command.nonce or signal_models.nonce()
        try:
            if not signals.is_repeat(run := trial.edit().at(command.sent_at), key):
                signal_models.deliver(run, name, command.payload, key, nonce, self._registry)
        except (BudgetExceededError, PayloadError, RunEndedError) as refusal:
            trial = tracked.copy()
            run = trial.edit().at(command.sent_at)
            signals.refuse(run, name, key, str(refusal), receipts.token(key, nonce))
        return trial
