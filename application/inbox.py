"""Turning commands from users' own transactions into events.

Whoever next looks at a run does this, so such a command is visible at once, with no worker.
"""

import logging
from collections.abc import Collection

from ..domain import ids
from ..domain.commands import progression, signals
from ..domain.errors import (
    BudgetExceededError,
    DatabaseError,
    DatabaseUnavailableError,
    PayloadError,
    RunEndedError,
)
from ..domain.events.lifecycle import SignalRefused
from ..domain.ids import RunId
from ..infrastructure import letters
from ..infrastructure.letters import DispatchLetter, Letter, SignalLetter
from ..infrastructure.runs import Tracked, not_found
from ..infrastructure.store import Store
from ..infrastructure.writes import Write, turn_after
from . import payloads
from .catalog import Catalog, Entry
from .registry import Registry

_RUNS_AT_ONCE = 500

_logger = logging.getLogger("reins")


class Inbox:
    def __init__(self, store: Store, catalog: Catalog, registry: Registry) -> None:
        self._store = store
        self._catalog = catalog
        self._registry = registry

    def load(self, run_id: str, known: Tracked | None = None) -> Tracked:
        """The run, with every command that has been committed for it."""
        tracked, has_letters = self._store.runs.find(run_id, known)
        if has_letters:
            self.absorb([run_id])
            tracked, _ = self._store.runs.find(run_id, tracked)
        if tracked is None:
            raise not_found(run_id)
        return tracked

    def absorb_for(self, run_id: RunId) -> str:
        """Returns the id, checked."""
        if letters.oldest(self._store.database, [checked := ids.run_id(run_id)]):
            self.absorb([checked])
        return checked

    def absorb_all(self) -> None:
        run_ids = [run_id for (run_id,) in self._store.database.fetch("streams_with_letters")]
        for at in range(0, len(run_ids), _RUNS_AT_ONCE):
            self.absorb_readable(run_ids[at : at + _RUNS_AT_ONCE])

    def absorb_readable(self, run_ids: Collection[str]) -> None:
        """A run whose history or letter is damaged is named in the log, and holds up no other."""
        try:
            self.absorb(run_ids)
        except DatabaseUnavailableError:
            raise
        except DatabaseError as error:
            for run_id in run_ids:
                if len(run_ids) > 1:
                    self.absorb_readable([run_id])
                else:
                    _logger.error(
                        "Run %s was set aside: %s", run_id, error, extra={"run_id": run_id}
                    )

    def absorb(self, run_ids: Collection[str]) -> None:
        """Each run is read before its letter, so its version fences any rival for that letter."""
        store, conflicts = self._store, 0
        known: dict[str, Tracked | None] = dict.fromkeys(run_ids)
        while known:
            found, writes = store.runs.get_many(known), []
            waiting, known = letters.oldest(store.database, known), {}
            turn = turn_after(conflicts, "inbox", store.clock.seconds())
            for run_id, (number, letter) in waiting.items():
                if isinstance(tracked := found.get(run_id), DatabaseError):
                    raise tracked
                known[run_id] = tracked
                writes.append(write := Write())
                if decided := self._decided(tracked, letter):
                    decided.save(write, turn=turn)
                else:
                    write.expect(run_id, 0)
                letters.remove(write, run_id, number)
            for verdict in (verdicts := store.writer.commit_each(writes)):
                if isinstance(verdict, DatabaseError):
                    raise verdict
            conflicts = conflicts + 1 if any(verdicts) else 0

    def _decided(self, tracked: Tracked | None, letter: Letter) -> Tracked | None:
        if isinstance(letter, DispatchLetter):
            for definition, routing in letter.definitions:
                self._catalog.record_entry(Entry(definition, routing))
            definition = self._store.definition(letter.event.definition_hash)
            return Tracked.new(progression.dispatch(letter.event, definition))
        return tracked and self._signalled(tracked, letter)  # With no run, it has been purged.

    def _signalled(self, tracked: Tracked, letter: SignalLetter) -> Tracked:
        trial, name, key = tracked.copy(), letter.name, letter.idempotency_key
        try:
            if not signals.is_repeat(run := trial.edit().at(letter.sent_at), key):
                payloads.deliver(run, name, letter.payload, key, self._registry)
        except (BudgetExceededError, PayloadError, RunEndedError) as refusal:
            trial = tracked.copy()
            run = trial.edit().at(letter.sent_at)
            run.record(SignalRefused, name=name, idempotency_key=key, reason=str(refusal))
        return trial
