"""What a caller asked to have dispatched, checked."""

from collections.abc import Mapping
from typing import TypedDict

from ..domain import arguments, cbor, values
from ..domain.errors import ArgumentError, IdempotencyConflictError
from ..domain.events.lifecycle import Dispatched
from ..domain.state import Update
from ..infrastructure import letters
from ..infrastructure.store import Shelf
from . import options as checks
from .catalog import Entry
from .workflow_options import WorkflowOptions


class RunOptions(TypedDict, total=False):
    strict: bool
    version: str | None
    tags: Mapping[str, str] | None
    queue: str | None
    priority: int | None
    charge_to: str | None


class DispatchOptions(RunOptions, total=False):
    idempotency_key: str | None
    connection: object


class Request:
    def __init__(self, target: WorkflowOptions | str, options: RunOptions) -> None:
        for option in options.keys() - RunOptions.__optional_keys__:
            known = ", ".join(DispatchOptions.__annotations__)
            raise ArgumentError(f"There is no option {option!r}. Those of dispatch are {known}.")
        blueprint = target._blueprint if isinstance(target, WorkflowOptions) else None
        self.blueprint = blueprint
        self.name = (
            blueprint.definition.name if blueprint else arguments.name(target, "The workflow")
        )
        self.is_strict = bool(options.get("strict", blueprint and blueprint.is_strict))
        self.version = _optional_name(options.get("version"), "version")
        self.tags = {} if options.get("tags") is None else arguments.tags(options["tags"])
        self._routing: dict[str, object] = {}
        for option in ("queue", "charge_to"):
            if (value := options.get(option)) is not None:
                self._routing[option] = arguments.name(value, option)
        if options.get("priority") is not None:
            self._routing["priority"] = checks.priority(options["priority"])
        if blueprint and self.version not in (None, version := blueprint.definition.version):
            raise ArgumentError(f"{self.name!r} has the version {version!r}, not {self.version!r}.")

    def key(self, given: object) -> str | None:
        own = self.blueprint.idempotency_key if self.blueprint else None
        return _optional_name(given, "The idempotency key") or own

    def routed(self, entry: Entry) -> Entry:
        if not self._routing:
            return entry
        return entry._replace(routing=entry.routing.model_copy(update=self._routing))

    def original(self, shelf: Shelf, key: str | None, state: object) -> str | None:
        """The run that has the key. If this request is strict, it must be a true repeat."""
        rows = [] if key is None else shelf.reader.fetch("run_by_key", key=key)
        if rows and self.is_strict and (first := _dispatch_of(shelf, rows[0][0])):
            if first.workflow != self.name:
                raise _conflict(first, f"the workflow {first.workflow!r}")
            if not values.is_same(cbor.mapping(initial(state)), cbor.mapping(first.encoded_state)):
                raise _conflict(first, "other input")
        return rows[0][0] if rows else None


def initial(state: object, what: str = "The initial state") -> dict[str, bytes]:
    return Update.of_data(state, what).put


def _dispatch_of(shelf: Shelf, run_id: str) -> Dispatched | None:
    for _, letter in letters.oldest(shelf.reader, [run_id]).values():
        if isinstance(letter, letters.DispatchLetter):
            return letter.event
    return next((e for e in shelf.events.get(run_id, limit=1) if isinstance(e, Dispatched)), None)


def _conflict(first: Dispatched, difference: str) -> IdempotencyConflictError:
    return IdempotencyConflictError(
        f"The key {first.idempotency_key!r} belongs to run {first.originator_id}, "
        f"which had {difference}."
    )


def _optional_name(value: object, what: str) -> str | None:
    return None if value is None else arguments.name(value, what)
