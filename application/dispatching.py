"""Starting runs, once per key."""

from collections.abc import Mapping
from typing import TypedDict, Unpack

from ..domain import arguments, cbor, values
from ..domain.errors import (
    ArgumentError,
    BudgetExceededError,
    IdempotencyConflictError,
    PayloadError,
    WorkflowNotFoundError,
)
from ..domain.events.lifecycle import Dispatched
from ..domain.state import Update
from ..infrastructure.runs import Tracked
from ..infrastructure.writes import Write
from . import options as checks
from .catalog import Entry
from .core import Core
from .new_runs import new_run
from .workflow_options import WorkflowOptions

_INITIAL_STATE = "The initial state"


class DispatchOptions(TypedDict, total=False):
    idempotency_key: str | None
    strict: bool
    version: str | None
    tags: Mapping[str, str] | None
    queue: str | None
    priority: int | None
    charge_to: str | None


class Dispatching(Core):
    def dispatch(
        self,
        workflow_or_name: WorkflowOptions | str,
        state: object = None,
        **options: Unpack[DispatchOptions],
    ) -> str:
        """Start a run, and return its id once it is durable. A used key returns the original."""
        request = _Request(workflow_or_name, state, options)
        is_unrecorded = request.blueprint and not self._catalog.has(request.blueprint)
        if is_unrecorded and (original := self._original(request)):
            return original  # A repeat records nothing, not even its definition.
        while True:
            try:
                tracked = self._prepare(request)
            except (BudgetExceededError, PayloadError, WorkflowNotFoundError):
                # A repeat gets the original, whatever has become of its input or its workflow.
                if original := self._original(request):
                    return original
                raise
            tracked.save(write := Write())
            if self._store.writer.commit(write) is None:
                return tracked.run.id
            if original := self._original(request):
                return original

    def find_run(self, idempotency_key: str) -> str | None:
        """The id of the run that was dispatched with this key."""
        key = arguments.name(idempotency_key, "The idempotency key")
        rows = self._store.database.fetch("run_by_key", key=key)
        return str(rows[0][0]) if rows else None

    def _prepare(self, request: "_Request") -> Tracked:
        state = Update.of_data(request.state, _INITIAL_STATE).put
        if request.blueprint is None:
            definition, routing = self._catalog.current(request.name, request.version)
        else:
            definition, routing = self._catalog.record(request.blueprint)
        if request.routing:
            routing = routing.model_copy(update=request.routing)
        self._catalog.require_shared_budget(routing.charge_to)
        return new_run(
            Entry(definition, routing),
            state,
            self._store.clock.now(),
            idempotency_key=request.key,
            tags=request.tags,
            default_limits=self._default_limits,
        )

    def _original(self, request: "_Request") -> str | None:
        run_id = None if request.key is None else self.find_run(request.key)
        if run_id and request.is_strict:
            (first,) = self._store.events.get(run_id, limit=1)
            if isinstance(first, Dispatched) and (difference := request.difference(first)):
                raise IdempotencyConflictError(
                    f"The key {request.key!r} belongs to run {run_id}, which had {difference}."
                )
        return run_id


class _Request:
    def __init__(
        self, target: WorkflowOptions | str, state: object, options: DispatchOptions
    ) -> None:
        for option in options.keys() - DispatchOptions.__optional_keys__:
            known = ", ".join(DispatchOptions.__annotations__)
            raise ArgumentError(f"dispatch() has no option {option!r}. The options are {known}.")
        self.state = state
        self.blueprint = blueprint = (
            target._blueprint if isinstance(target, WorkflowOptions) else None
        )
        self.name = (
            blueprint.definition.name if blueprint else arguments.name(target, "The workflow")
        )
        self.key = _name(options.get("idempotency_key"), "The idempotency key")
        self.is_strict = bool(options.get("strict", blueprint and blueprint.is_strict))
        self.version = _name(options.get("version"), "version")
        self.tags = {} if options.get("tags") is None else arguments.tags(options["tags"])
        self.routing: dict[str, object] = {}
        for option in ("queue", "charge_to"):
            if (value := options.get(option)) is not None:
                self.routing[option] = arguments.name(value, option)
        if options.get("priority") is not None:
            self.routing["priority"] = checks.priority(options["priority"])
        if blueprint:
            self.key = self.key or blueprint.idempotency_key
            if self.version not in (None, version := blueprint.definition.version):
                raise ArgumentError(
                    f"{self.name!r} has the version {version!r}, not {self.version!r}."
                )

    def difference(self, first: Dispatched) -> str | None:
        if first.workflow != self.name:
            return f"the workflow {first.workflow!r}"
        state = cbor.mapping(Update.of_data(self.state, _INITIAL_STATE).put)
        return None if values.is_same(state, cbor.mapping(first.encoded_state)) else "other input"


def _name(value: object, what: str) -> str | None:
    return None if value is None else arguments.name(value, what)
