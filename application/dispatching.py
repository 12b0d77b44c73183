"""Starting runs, once per key."""

import random
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Unpack

from ..domain import arguments
from ..domain.cached import cached_property
from ..domain.errors import (
    ArgumentError,
    BudgetExceededError,
    DatabaseError,
    DatabaseUnavailableError,
    PayloadError,
    WorkflowNotFoundError,
)
from ..domain.events.lifecycle import Dispatched
from ..domain.routing import Routing
from ..infrastructure import letters, tracing
from ..infrastructure.store import Shelf
from ..infrastructure.writes import Write
from .blueprint import Blueprint
from .catalog import Entry, find, require_shared_budget
from .core import Core
from .dispatch_requests import Request, RunOptions, initial
from .new_runs import Starter
from .workflow_options import WorkflowOptions

_KEY_PATIENCE_SECONDS = 60.0
_MAX_STARTERS = 1024
_REFUSALS = (BudgetExceededError, PayloadError, WorkflowNotFoundError)


class Dispatching(Core):
    def dispatch(
        self,
        workflow_or_name: WorkflowOptions | str,
        state: object = None,
        idempotency_key: str | None = None,
        *,
        connection: object = None,
        **options: Unpack[RunOptions],
    ) -> str:
        """Start a run, and return its id once it is durable. A used key returns the original.

        With `connection`, the run and its key exist if and only if that transaction commits.
        """
        request = Request(workflow_or_name, options)
        key = request.key(idempotency_key)
        if connection is not None:
            shelf = self._store.through(connection)
            return tracing.around_dispatch(request.name, self._post, request, key, state, shelf)
        return tracing.around_dispatch(request.name, self._dispatch, request, key, state)

    def dispatch_many(
        self,
        workflow_or_name: WorkflowOptions | str,
        states: Iterable[object],
        idempotency_keys: Iterable[str | None] | None = None,
        *,
        connection: object = None,
        **options: Unpack[RunOptions],
    ) -> list[str]:
        """One run for each state, in few commits. Every state is checked before any run starts."""
        request, states = Request(workflow_or_name, options), _listed(states, "states")
        given = None if idempotency_keys is None else _listed(idempotency_keys, "idempotency_keys")
        if request.key(None) or (given is not None and len(given) != len(states)):
            raise ArgumentError("Give the keys as idempotency_keys, one for each state.")
        keys = [None] * len(states) if given is None else [request.key(key) for key in given]
        if connection is not None:
            shelf = self._store.through(connection)
            return tracing.around_dispatch(
                request.name, self._post_many, request, keys, states, shelf
            )
        return tracing.around_dispatch(request.name, self._dispatch_many, request, keys, states)

    def find_run(self, idempotency_key: str) -> str | None:
        """The id of the run that was dispatched with this key."""
        try:
            key = arguments.name(idempotency_key, "The idempotency key")
        except ArgumentError:
            if isinstance(idempotency_key, str):
                return None  # No run can have it.
            raise
        rows = self._store.database.fetch("run_by_key", key=key)
        return str(rows[0][0]) if rows else None

    def _dispatch(self, request: Request, key: str | None, state: object) -> str:
        is_unrecorded = request.blueprint and not self._catalog.has(request.blueprint)
        if is_unrecorded and (original := request.original(self._store, key, state)):
            return original  # A repeat records nothing, not even its definition.
        try:
            encoded = initial(state)
            write = self._starter(request)(encoded, key)
        except _REFUSALS:
            # A repeat gets the original, whatever has become of its input or its workflow.
            if original := request.original(self._store, key, state):
                return original
            raise
        if self._store.writer.commit(write) is None:
            return write.events[0].stream_id
        return self._settle(request, key, state, write)

    def _dispatch_many(
        self, request: Request, keys: Sequence[str | None], states: list[object]
    ) -> list[str]:
        encoded, start = _initials(states), self._starter(request)
        writes = [start(*pair) for pair in zip(encoded, keys, strict=True)]
        # Of those that share a key only the first is sent, or each would need a commit of its own.
        first_with: dict[str, int] = {}
        sent = [
            at for at, key in enumerate(keys) if not key or first_with.setdefault(key, at) == at
        ]
        verdicts = self._store.writer.commit_each([writes[at] for at in sent])
        for verdict in verdicts:
            if isinstance(verdict, DatabaseError):
                raise verdict
        started = {at for at, verdict in zip(sent, verdicts, strict=True) if verdict is None}
        return [
            write.events[0].stream_id
            if at in started
            else self._settle(request, keys[at], states[at], write)
            for at, write in enumerate(writes)
        ]

    def _starter(self, request: Request) -> Callable[[dict[str, bytes], str | None], Write]:
        catalog, clock = self._catalog, self._store.clock
        if request.blueprint:
            entry = request.routed(catalog.record(request.blueprint))
        else:
            entry = request.routed(catalog.current(request.name, request.version))
        catalog.require_shared_budget(entry.routing.charge_to)
        starter = self._starter_for(entry)
        return lambda state, key: starter.write(state, clock.now(), key, request.tags)

    def _starter_for(self, entry: Entry) -> Starter:
        key = entry.definition.hash, entry.routing
        if (starter := self._starters.get(key)) is None:
            if len(self._starters) >= _MAX_STARTERS:
                self._starters.clear()
            starter = Starter(entry, self._default_limits, self._store.clock.now())
            self._starters[key] = starter
        return starter

    @cached_property
    def _starters(self) -> dict[tuple[str, Routing], Starter]:
        return {}

    def _settle(self, request: Request, key: str | None, state: object, write: Write) -> str:
        """The key was refused: it is in use, or in someone's transaction that has yet to end."""
        give_up_at, pause = time.monotonic() + _KEY_PATIENCE_SECONDS, 0.01
        while not (original := request.original(self._store, key, state)):
            if time.monotonic() > give_up_at:
                raise DatabaseUnavailableError(f"An open transaction is holding the key {key!r}.")
            time.sleep(random.uniform(0, pause := min(2 * pause, 0.5)))
            if self._store.writer.commit(write) is None:
                return write.events[0].stream_id
        return original

    def _post_many(
        self, request: Request, keys: Sequence[str | None], states: list[object], shelf: Shelf
    ) -> list[str]:
        _initials(states)
        return [self._post(request, *pair, shelf) for pair in zip(keys, states, strict=True)]

    def _post(self, request: Request, key: str | None, state: object, shelf: Shelf) -> str:
        while not (original := request.original(shelf, key, state)):
            found = request.blueprint or find(shelf, self._registry, request.name, request.version)
            definitions: list[Entry] = []
            if isinstance(found, Blueprint):
                definitions = self._catalog.unrecorded(found)
            entry = request.routed(Entry(found.definition, found.routing))
            require_shared_budget(shelf, entry.routing.charge_to)
            now = self._store.clock.now()
            run = self._starter_for(entry).run(initial(state), now, key, request.tags).run
            (event, *_) = run.new_events
            assert isinstance(event, Dispatched)
            letter = letters.DispatchLetter(
                kind="dispatch", event=event, definitions=tuple(definitions)
            )
            if letters.post(shelf.reader, self._store.database.cipher, run.id, letter):
                return run.id
        return original


def _initials(states: list[object]) -> list[dict[str, bytes]]:
    return [initial(state, f"The initial state at index {at}") for at, state in enumerate(states)]


def _listed(values: object, what: str) -> list[object]:
    if isinstance(values, str | bytes | dict) or not isinstance(values, Iterable):
        raise ArgumentError(f"{what} must be a list, not {arguments.shown(values)}.")
    return list(values)
