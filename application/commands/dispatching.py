"""Starting runs, once per key."""

import random
import time
from collections.abc import Iterable, Sequence
from functools import partial

from ...domain import arguments
from ...domain.budgets import stacks
from ...domain.errors import (
    ArgumentError,
    BudgetExceededError,
    DatabaseError,
    DatabaseUnavailableError,
    IdempotencyConflictError,
    PayloadError,
    WorkflowNotFoundError,
)
from ...domain.events.lifecycle import Dispatched
from ...domain.values import cbor, codec
from ...domain.values.state import Update
from ...infrastructure import tracing
from ...infrastructure.database import wakeups
from ...infrastructure.database.writes import Write
from ...infrastructure.event_log.reader import LogReader
from ...infrastructure.inbox import inbox_commands
from .. import options as checks
from ..new_runs import RunFactory
from ..options import DispatchOptions, RunOptions
from ..registry.blueprint import Blueprint
from ..registry.catalog import Entry, find
from ..runtime import Runtime

_KEY_PATIENCE_SECONDS = 60.0
_REFUSALS = (BudgetExceededError, PayloadError, WorkflowNotFoundError)


def dispatch(
    runtime: Runtime,
    target: Blueprint | str,
    state: object,
    idempotency_key: str | None,
    connection: object,
    options: RunOptions,
) -> str:
    request = Request(runtime, target, options)
    key = request.key(idempotency_key)
    if connection is not None:
        log = runtime.store.through(connection)
        return tracing.around_dispatch(request.name, request.post, key, state, log)
    return tracing.around_dispatch(request.name, request.start, key, state)


def dispatch_many(
    runtime: Runtime,
    target: Blueprint | str,
    states: Iterable[object],
    idempotency_keys: Iterable[str | None] | None,
    connection: object,
    options: RunOptions,
) -> list[str]:
    request, states = Request(runtime, target, options), _listed(states, "states")
    given = None if idempotency_keys is None else _listed(idempotency_keys, "idempotency_keys")
    if request.key(None) or (given is not None and len(given) != len(states)):
        raise ArgumentError("Give the keys as idempotency_keys, one for each state.")
    keys = [None] * len(states) if given is None else [request.key(key) for key in given]
    if connection is not None:
        log = runtime.store.through(connection)
        return tracing.around_dispatch(request.name, request.post_many, keys, states, log)
    return tracing.around_dispatch(request.name, request.start_many, keys, states)


class Request:
    """What a caller asked to have dispatched, checked."""

    def __init__(self, runtime: Runtime, target: Blueprint | str, options: RunOptions) -> None:
        for option in options.keys() - RunOptions.__optional_keys__:
            if option in DispatchOptions.__optional_keys__:
                raise ArgumentError(f"{option} is for a single dispatch or signal. Give it there.")
            known = ", ".join(DispatchOptions.__annotations__)
            raise ArgumentError(f"There is no option {option!r}. Those of dispatch are {known}.")
        blueprint = target if isinstance(target, Blueprint) else None
        self._runtime, self.blueprint = runtime, blueprint
        self.name = (
            blueprint.definition.name if blueprint else arguments.name(target, "The workflow")
        )
        self.is_strict = bool(options.get("strict", blueprint and blueprint.is_strict))
        self.version = arguments.optional(arguments.name, options.get("version"), "version")
        self.tags = {} if options.get("tags") is None else arguments.tags(options["tags"])
        self.start_at = arguments.optional(arguments.due_time, options.get("start_at"), "start_at")
        self.routing: dict[str, object] = {}
        """The fields of the workflow's own `Routing` that it replaces."""
        for option in ("queue", "tenant"):
            if (value := options.get(option)) is not None:
                self.routing[option] = arguments.name(value, option)
        if options.get("charge_to") is not None:
            self.routing["charge_to"] = stacks.checked(options["charge_to"], "charge_to")
        if options.get("priority") is not None:
            self.routing["priority"] = checks.priority(options["priority"])
        if blueprint and self.version not in (None, version := blueprint.definition.version):
            raise ArgumentError(f"{self.name!r} has the version {version!r}, not {self.version!r}.")

    def key(self, given: object) -> str | None:
        own = self.blueprint.idempotency_key if self.blueprint else None
        return arguments.idempotency_key(given) or own

    def start(self, key: str | None, state: object) -> str:
        store = self._runtime.store
        is_unrecorded = self.blueprint and not self._runtime.catalog.has(self.blueprint)
        if is_unrecorded and (original := self._original(store, key, state)):
            return original  # A repeat records nothing, not even its definition.
        try:
            encoded, factory = initial(state), self._factory()
            for starter in store.same_process.starters:
                make = partial(
                    factory.run, encoded, store.clock.now(), key, self.tags, self.start_at
                )
                if run_id := starter(factory.routing, make):
                    return run_id
            write = factory.write(encoded, store.clock.now(), key, self.tags, self.start_at)
        except _REFUSALS:
            # A repeat gets the original, whatever has become of its input or its workflow.
            if original := self._original(self._runtime.store, key, state):
                return original
            raise
        if write.is_one_new_run:  # Whoever waits for its result need not look for it at first.
            store.database.wakeups.expect(wakeups.ENDED, write.events[0].stream_id)
        if store.writer.commit(write) is None:
            return write.events[0].stream_id
        return self._await_key(key, state, write)

    def start_many(self, keys: Sequence[str | None], states: list[object]) -> list[str]:
        encoded, factory, clock = _initials(states), self._factory(), self._runtime.clock
        writes = [
            factory.write(state, clock.now(), key, self.tags, self.start_at)
            for state, key in zip(encoded, keys, strict=True)
        ]
        # Of those that share a key only the first is sent, or each would need a commit of its own.
        first_with: dict[str, int] = {}
        sent = [
            at for at, key in enumerate(keys) if not key or first_with.setdefault(key, at) == at
        ]
        verdicts = self._runtime.store.writer.commit_each([writes[at] for at in sent])
        for verdict in verdicts:
            if isinstance(verdict, DatabaseError):
                raise verdict
        started = {at for at, verdict in zip(sent, verdicts, strict=True) if verdict is None}
        return [
            write.events[0].stream_id
            if at in started
            else self._await_key(keys[at], states[at], write)
            for at, write in enumerate(writes)
        ]

    def _factory(self) -> RunFactory:
        return self._runtime.run_factories.of(self.entry(), self._runtime.clock)

    def _await_key(self, key: str | None, state: object, write: Write) -> str:
        """The key was refused: it is in use, or in someone's transaction that has yet to end."""
        give_up_at, pause = time.monotonic() + _KEY_PATIENCE_SECONDS, 0.01
        while not (original := self._original(self._runtime.store, key, state)):
            if time.monotonic() > give_up_at:
                raise DatabaseUnavailableError(f"An open transaction is holding the key {key!r}.")
            time.sleep(random.uniform(0, pause := min(2 * pause, 0.5)))
            if self._runtime.store.writer.commit(write) is None:
                return write.events[0].stream_id
        return original

    def post_many(
        self, keys: Sequence[str | None], states: list[object], log: LogReader
    ) -> list[str]:
        _initials(states)
        return [self.post(*pair, log) for pair in zip(keys, states, strict=True)]

    def post(self, key: str | None, state: object, log: LogReader) -> str:
        """Leave it in the inbox, through the caller's own connection."""
        while not (original := self._original(log, key, state)):
            entry, definitions = self.entry_through(log)
            run_id = (event := self.first_event(entry, key, initial(state))).originator_id
            command = inbox_commands.InboxDispatch(
                kind="dispatch", event=event, definitions=tuple(definitions)
            )
            if inbox_commands.post(log.reader, run_id, command):
                return run_id
        return original

    def entry(self) -> Entry:
        """What it starts, now recorded."""
        catalog = self._runtime.catalog
        if self.blueprint:
            entry = self._routed(catalog.record(self.blueprint))
        else:
            entry = self._routed(catalog.current(self.name, self.version))
        catalog.require_shared_budgets(entry.routing.shared_budgets)
        return entry

    def entry_through(self, log: LogReader) -> tuple[Entry, list[Entry]]:
        """The same, with nothing recorded, and the definitions that the database may lack."""
        found = self.blueprint or find(log, self._runtime.registry, self.name, self.version)
        entry = self._routed(Entry(found.definition, found.routing))
        catalog = self._runtime.catalog
        catalog.require_shared_budgets(entry.routing.shared_budgets, log)
        return entry, catalog.unrecorded(found) if isinstance(found, Blueprint) else []

    def first_event(self, entry: Entry, key: str | None, state: dict[str, bytes]) -> Dispatched:
        clock = self._runtime.clock
        factory = self._runtime.run_factories.of(entry, clock)
        (event, *_) = factory.run(state, clock.now(), key, self.tags, self.start_at).run.new_events
        assert isinstance(event, Dispatched)
        return event

    def _routed(self, entry: Entry) -> Entry:
        if not self.routing:
            return entry
        return entry._replace(routing=entry.routing.model_copy(update=self.routing))

    def _original(self, log: LogReader, key: str | None, state: object) -> str | None:
        """The run that has the key. If this request is strict, it must be a true repeat."""
        rows = [] if key is None else log.reader.fetch("run_by_key", key=key)
        if rows and self.is_strict and (first := _dispatch_of(log, rows[0][0])):
            if first.workflow != self.name:
                raise _conflict(first, f"the workflow {first.workflow!r}")
            if not codec.is_same(cbor.mapping(initial(state)), cbor.mapping(first.encoded_state)):
                raise _conflict(first, "other input")
        return rows[0][0] if rows else None


def initial(state: object, what: str = "The initial state") -> dict[str, bytes]:
    return Update.of_data(state, what).put


def _dispatch_of(log: LogReader, run_id: str) -> Dispatched | None:
    for _, command in inbox_commands.oldest(log.reader, [run_id]).values():
        if isinstance(command, inbox_commands.InboxDispatch):
            return command.event
    return next((e for e in log.events.get(run_id, limit=1) if isinstance(e, Dispatched)), None)


def _conflict(first: Dispatched, difference: str) -> IdempotencyConflictError:
    return IdempotencyConflictError(
        f"The key {first.idempotency_key!r} belongs to run {first.originator_id}, "
        f"which had {difference}."
    )


def _initials(states: list[object]) -> list[dict[str, bytes]]:
    return [initial(state, f"The initial state at index {at}") for at, state in enumerate(states)]


def _listed(values: object, what: str) -> list[object]:
    if isinstance(values, str | bytes | dict) or not isinstance(values, Iterable):
        raise ArgumentError(f"{what} must be a list, not {arguments.shown(values)}.")
    return list(values)
