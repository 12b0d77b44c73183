"""Runs and events as JSON.

The readable fields are for people and scripts. JSON has too few types, and its tools change numbers
and the order of keys, so each event of an export also carries its exact form, in `cbor`.
"""

import base64
import dataclasses
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import cbor2

from ...domain.definitions.definition import Definition
from ...domain.definitions.steps import AnyStep
from ...domain.definitions.steps.children import Starter
from ...domain.errors import DamagedStreamError
from ...domain.events.base import deltas_of
from ...domain.events.code import StepRequested
from ...domain.model import Event
from ...domain.run import status_report
from ...domain.run.aggregate import Run
from ...domain.values import sizes
from ...domain.values.ids import RunId
from ...domain.values.plain_json import plain_json
from ..runtime import Runtime
from .run_history import History

FORMAT = 1
FORMAT_WITH_DELTAS = 2
MOST_BYTES_MADE_WHOLE = 192 * sizes.MIB
"""Programs that read exports count on whole values. But much more could not be imported."""

ENVELOPE = {"originator_id", "originator_version", "timestamp"}


def export(runtime: Runtime, run_id: RunId) -> dict[str, Any]:
    history = History.of(runtime, run_id)
    if bytes_in_deltas(history.events) <= MOST_BYTES_MADE_WHOLE:
        history = history.whole()
    children = pinned_children(history.definition, history.events, runtime.store.definition)
    return document(history.run(), history.events, children)


def document(
    run: Run, events: Sequence[Event], children: Iterable[Definition] = ()
) -> dict[str, Any]:
    return {
        "format": FORMAT_WITH_DELTAS if any(map(deltas_of, events)) else FORMAT,
        **record(status_report.status_of(run)),
        "definition": _definition_record(run.definition),
        "child_definitions": {child.hash: _definition_record(child) for child in children},
        "events": [event_record(event) | {"cbor": _exact(event)} for event in events],
    }


def bytes_in_deltas(events: Iterable[Event]) -> int:
    """The size of the values that the events' deltas stand for."""
    return sum(delta.size for event in events for delta in deltas_of(event).values())


def pinned_children(
    definition: Definition, events: Iterable[Event], find: Callable[[str], Definition]
) -> list[Definition]:
    """Every definition that the run pins by its hash, and every one that those pin."""
    steps: list[AnyStep] = [*definition.steps]
    steps += [event.step for event in events if isinstance(event, StepRequested)]
    found: dict[str, Definition] = {}
    for step in steps:
        if isinstance(step, Starter) and step.child_hash and step.child_hash not in found:
            found[step.child_hash] = child = find(step.child_hash)
            steps += child.steps  # The loop goes on to these.
    return list(found.values())


def event_record(event: Event, *, brief: bool = False) -> dict[str, Any]:
    """`brief` leaves out the fields that are at their defaults."""
    envelope = {
        "type": event.type,
        "version": event.version,
        "timestamp": plain_json(event.timestamp),
    }
    deltas = {key: delta.size for key, delta in deltas_of(event).items()}
    left_out = ENVELOPE | {"result", "encoded_output"} if deltas else ENVELOPE
    fields = readable_fields(event, left_out, brief=brief)
    return envelope | fields | ({"deltas": deltas} if deltas else {})


def readable_fields(event: Event, left_out: set[str], *, brief: bool) -> dict[str, Any]:
    """A user's value is decoded only here, and may name a time zone that this machine lacks."""
    try:
        return event.model_dump(
            mode="json", by_alias=True, exclude=left_out, exclude_defaults=brief
        )
    except ValueError as error:
        cause = str(error).rpartition("PayloadError: ")[2]
        raise DamagedStreamError(event.originator_id, event.version, cause) from error


def exact_record(event: Event, *, brief: bool = False) -> dict[str, Any]:
    """The same fields, with times as they are and users' values as the bytes of their CBOR."""
    envelope = {"type": event.type, "version": event.version, "timestamp": event.timestamp}
    return envelope | event.model_dump(by_alias=True, exclude=ENVELOPE, exclude_defaults=brief)


def record(value: Any) -> dict[str, Any]:
    """A status, a list row or any other of our dataclasses."""
    return {field.name: _plain(getattr(value, field.name)) for field in dataclasses.fields(value)}


def _plain(value: object) -> Any:
    if isinstance(value, list):
        return [*map(_plain, value)]
    return record(value) if dataclasses.is_dataclass(value) else plain_json(value)


def _definition_record(definition: Definition) -> dict[str, Any]:
    return definition.model_dump(mode="json", exclude_defaults=True)


def _exact(event: Event) -> str:
    exact = {"run_id": event.originator_id} | exact_record(event, brief=True)
    if deltas := deltas_of(event):
        exact["deltas"] = deltas
    return base64.b64encode(cbor2.dumps(exact)).decode()
