"""The forms in which the stream is written, and the JSON Schema of its records."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

import cbor2
from pydantic.json_schema import models_json_schema

from ...domain.events import RUN_EVENT_TYPES
from ...domain.values import notes
from . import exports
from .event_stream import LoggedEvent

_ENVELOPE_SCHEMA: dict[str, dict[str, object]] = {
    "position": {"type": "integer", "minimum": 1, "description": "The event's place in the log."},
    "run_id": {"type": "string", "format": "uuid"},
    "workflow": {"type": "string"},
    "version": {"type": "integer", "minimum": 1, "description": "The event's place in its run."},
    "timestamp": {"type": "string", "format": "date-time"},
}


def json_record(logged: LoggedEvent) -> dict[str, Any]:
    return _place(logged) | exports.event_record(logged.event)


def cloud_event(logged: LoggedEvent) -> dict[str, Any]:
    """CloudEvents 1.0 in its JSON format, with the `sequence` and `partitionkey` extensions."""
    data = json_record(logged)
    return {
        "specversion": "1.0",
        "id": f"{logged.run_id}:{logged.version}",
        "source": f"urn:reins:workflow:{quote(logged.workflow, safe='')}",
        "type": f"reins.{logged.type}",
        "subject": logged.run_id,
        "time": data["timestamp"],
        "sequence": f"{logged.position:020d}",  # The extension orders it as text.
        "partitionkey": logged.run_id,
        "datacontenttype": "application/json",
        "data": data,
    }


def schema() -> dict[str, Any]:
    """What every `json_record` satisfies."""
    kinds = RUN_EVENT_TYPES
    _, generated = models_json_schema([(kind, "serialization") for kind in kinds.values()])
    definitions = generated["$defs"]
    for name in kinds:
        own = definitions[name]["properties"]
        fields = {field: part for field, part in own.items() if field not in exports.ENVELOPE}
        properties = _ENVELOPE_SCHEMA | {"type": {"const": name}} | fields
        required = [field for field in properties if "default" not in properties[field]]
        definitions[name] |= {"properties": properties, "required": required}
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "An event of a Reins run",
        "oneOf": [{"$ref": f"#/$defs/{name}"} for name in kinds],
        "$defs": definitions,
    }


def _place(logged: LoggedEvent) -> dict[str, Any]:
    return {"position": logged.position, "run_id": logged.run_id, "workflow": logged.workflow}


def _line(record: dict[str, Any]) -> bytes:
    return json.dumps(record, separators=(",", ":")).encode() + b"\n"


@dataclass(frozen=True, slots=True)
class _Verbatim:
    encoded: bytes


def _cbor_item(logged: LoggedEvent) -> bytes:
    """Users' values are CBOR already, so they go in as they are and not as byte strings."""
    record = _unwrapped(_place(logged) | exports.exact_record(logged.event))
    return cbor2.dumps(record, default=lambda encoder, value: encoder.write(value.encoded))


def _unwrapped(value: object) -> Any:
    if isinstance(value, dict):
        return {name: _unwrapped(inner) for name, inner in value.items()}
    if isinstance(value, list | tuple):
        return [_unwrapped(inner) for inner in value]
    return _Verbatim(notes.data_of(value)) if isinstance(value, bytes) else value


ENCODERS: dict[str, Callable[[LoggedEvent], bytes]] = {
    "jsonl": lambda logged: _line(json_record(logged)),
    "cloudevents": lambda logged: _line(cloud_event(logged)),
    "cbor": _cbor_item,
}
