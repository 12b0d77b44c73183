"""Reading an export. Nothing in it is trusted, and no name in it is ever imported or called."""

import base64
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar
from uuid import UUID

from pydantic import ValidationError

from ...domain.arguments import shown
from ...domain.definitions.definition import Definition
from ...domain.errors import InvalidExportError
from ...domain.events import RUN_EVENT_TYPES
from ...domain.events.base import deltas_of
from ...domain.events.whole_values import add_deltas
from ...domain.import_checks import event_order, field_bounds
from ...domain.run import status_report
from ...domain.run.aggregate import Run, RunEvent
from ...domain.values import sizes
from . import exports
from .edits import first_edit
from .run_history import History

MAX_EVENTS = 1_000_000
MAX_DEFINITIONS = 1_000
MAX_EXACT_BYTES = 256 * sizes.MIB
MAX_BYTES_IN_DELTAS = 4096 * sizes.MIB

Part = TypeVar("Part")

_PARTS = {"definition": dict, "child_definitions": dict, "events": list}
_WORDED = {"pending", "failure"}  # They follow from the events, in words that a release may change.


@dataclass(frozen=True, slots=True)
class Export:
    run: Run
    history: History
    definitions: list[Definition]
    """The run's own, and all that it pins."""


def read(document: Any) -> Export:
    _check_outline(document)
    definition = _part("definition", _definition, document["definition"])
    events = [
        _part(f"events[{index}]", _event, entry) for index, entry in enumerate(document["events"])
    ]
    in_deltas = exports.bytes_in_deltas(events)
    _check_limit(in_deltas, MAX_BYTES_IN_DELTAS, "bytes of values in its deltas")
    has_deltas = any(map(deltas_of, events))
    if has_deltas and document["format"] == exports.FORMAT:
        raise InvalidExportError(f"The export has deltas, which the format {exports.FORMAT} lacks.")
    run = event_order.audited(definition, events)
    if UUID(run.id).version != 7:  # Other ids are those of the streams that are not runs.
        raise InvalidExportError(f"{run.id} is not a run id.")
    children = _children(document["child_definitions"], definition, events)
    for index, (entry, event) in enumerate(zip(document["events"], events, strict=True)):
        written = exports.event_record(event) | {"cbor": entry["cbor"]}
        needed = exports.event_record(event, brief=True)
        _refuse_edit(first_edit(entry, written, needed, f"events[{index}]"))
    _check_status(document, run)
    if not has_deltas:
        add_deltas(events, definition)
    return Export(run, History(definition, events), [definition, *children])


def _check_outline(document: Any) -> None:
    if not isinstance(document, Mapping) or "format" not in document:
        raise InvalidExportError(
            f"{shown(document)} is not an export, which is a JSON object with a format and events."
        )
    if document["format"] not in (exports.FORMAT, exports.FORMAT_WITH_DELTAS):
        raise InvalidExportError(
            f"The export has the format {shown(document['format'])}, "
            f"and this version of Reins reads only {exports.FORMAT} and "
            f"{exports.FORMAT_WITH_DELTAS}."
        )
    for name, kind in _PARTS.items():
        if not isinstance(document.get(name), kind):
            raise InvalidExportError(f"The export's {name} is missing, or not a {kind.__name__}.")
    _check_limit(len(document["events"]), MAX_EVENTS, "events")
    _check_limit(len(document["child_definitions"]), MAX_DEFINITIONS, "child definitions")
    texts = (entry.get("cbor") for entry in document["events"] if isinstance(entry, dict))
    size = sum(len(text) for text in texts if isinstance(text, str)) * 3 // 4
    _check_limit(size, MAX_EXACT_BYTES, "bytes of events")


def _check_limit(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise InvalidExportError(f"The export has {count:,} {what}; the limit is {limit:,}.")


def _part(path: str, parse: Callable[[Any], Part], given: Any) -> Part:
    try:
        return parse(given)
    except ValidationError as error:
        problem = error.errors(include_input=False)[0]
        cause = f"{shown('.'.join(map(str, problem['loc'])))}: {problem['msg'][:200]}"
    except (ValueError, RecursionError) as error:
        cause = str(error).rstrip(".")
    raise InvalidExportError(f"The export's {path} cannot be read: {cause}.")


def _definition(given: Any) -> Definition:
    definition = Definition.model_validate(given)
    field_bounds.check_definition(definition)
    _ = definition.hash  # Text that is not valid Unicode shows only here.
    return definition


def _event(entry: Any) -> RunEvent:
    if not isinstance(entry, dict) or not isinstance(entry.get("cbor"), str):
        raise ValueError("it lacks cbor, its exact form")
    fields = field_bounds.decoded(base64.b64decode(entry["cbor"], validate=True))
    name = fields.pop("type", None) if isinstance(fields, dict) else None
    if not isinstance(name, str) or name not in RUN_EVENT_TYPES:
        raise ValueError(f"this version of Reins knows no event of the type {shown(name)}")
    kind = RUN_EVENT_TYPES[name]
    names = {field.serialization_alias: own for own, field in kind.model_fields.items()}
    names |= {"run_id": "originator_id", "version": "originator_version"}
    return kind.model_validate({names.get(k) or k: value for k, value in fields.items()})


def _children(given: dict[str, Any], own: Definition, events: list[RunEvent]) -> list[Definition]:
    def find(pinned: str) -> Definition:
        if pinned not in given:
            raise InvalidExportError(f"The export lacks the child definition {shown(pinned)}.")
        child = _part(f"child definition {shown(pinned)}", _definition, given[pinned])
        if child.hash != pinned:
            _refuse_edit(f"the definition of {child.name!r} does not have the hash it is pinned by")
        return child

    return exports.pinned_children(own, events, find)


def _check_status(document: Mapping[str, Any], run: Run) -> None:
    """Nothing is read from it, so an edit would be dropped without a word."""
    for name, replayed in exports.record(status_report.status_of(run)).items():
        if name in document and name not in _WORDED:
            _refuse_edit(first_edit(document[name], replayed, replayed, name))


def _refuse_edit(edit: str | None) -> None:
    if edit:
        raise InvalidExportError(
            f"The export was changed after it was made: {edit}. "
            "Import the original; to go on with other state, fork it afterwards."
        )
