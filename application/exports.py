"""Runs and events as JSON. The readable fields are for people; `cbor` is the exact form."""

import base64
import dataclasses
from collections.abc import Sequence
from typing import Any

from ..domain import reports
from ..domain.events.base import Event
from ..domain.plain_json import plain_json
from ..domain.run import Run
from ..infrastructure import mapper

FORMAT = 1

_ENVELOPE = {"originator_id", "originator_version", "timestamp"}


def document(run: Run, events: Sequence[Event]) -> dict[str, Any]:
    return {
        "format": FORMAT,
        **record(reports.status_of(run)),
        "definition": run.definition.model_dump(mode="json", exclude_defaults=True),
        "events": [event_record(event) | {"cbor": _exact(event)} for event in events],
    }


def event_record(event: Event) -> dict[str, Any]:
    envelope = {
        "type": event.type,
        "version": event.version,
        "timestamp": plain_json(event.timestamp),
    }
    return envelope | event.model_dump(mode="json", by_alias=True, exclude=_ENVELOPE)


def record(value: Any) -> dict[str, Any]:
    """A status, a list row or any other of our dataclasses."""
    fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return {
        name: record(inner) if dataclasses.is_dataclass(inner) else plain_json(inner)
        for name, inner in fields.items()
    }


def _exact(event: Event) -> str:
    return base64.b64encode(mapper.to_row(event).state).decode()
