"""Events to CBOR and back. Topics resolve through a closed table, so no row names an import."""

from datetime import datetime
from typing import Any

from eventsourcing import persistence
from eventsourcing.persistence import StoredEvent

from ...domain.errors import DamagedStreamError
from ...domain.events import EVENT_TYPES
from ...domain.events.base import deltas_of
from ...domain.model import Event
from ...domain.values import ids
from ..database.keys import SEALED
from ..database.writes import Stored
from . import bodies

_TYPES = {kind.TOPIC: kind for kind in EVENT_TYPES}
_SEALED = "it is encrypted, and either was altered or this process lacks the key"


def to_row(event: Event) -> Stored:
    stored = body(event.timestamp, fields_of(event))
    return Stored(event.originator_id, event.originator_version, event.TOPIC, stored)


def fields_of(event: Event) -> dict[str, Any]:
    """Without the envelope, and without the fields that are at their defaults or have deltas."""
    fields: dict[str, Any] = event.__pydantic_serializer__.to_python(event, exclude_defaults=True)
    del fields["originator_id"], fields["originator_version"], fields["timestamp"]
    if deltas := deltas_of(event):
        fields.pop("result", None)
        if "encoded_output" in fields:
            fields["encoded_output"] = b""
        put = {key: value for key, value in fields.pop("put", {}).items() if key not in deltas}
        fields |= {"deltas": deltas, "put": put} if put else {"deltas": deltas}
    return fields


def body(timestamp: datetime, fields: dict[str, Any]) -> bytes:
    return bodies.pack([ids.to_microseconds(timestamp), fields])


def to_event(stream_id: str, version: int, topic: str, stored: bytes) -> Any:
    if topic not in _TYPES:
        raise DamagedStreamError(stream_id, version, f"the topic {topic!r} is unknown")
    try:
        microseconds, fields = bodies.unpack(stored)
        fields["originator_id"], fields["originator_version"] = stream_id, version
        fields["timestamp"] = ids.from_microseconds(microseconds)
        return _TYPES[topic].__pydantic_validator__.validate_python(fields)
    except (ValueError, TypeError, OverflowError) as error:
        is_sealed = type(stored) is bytes and stored.startswith(SEALED)
        raise DamagedStreamError(stream_id, version, _SEALED if is_sealed else error) from error


class Mapper(persistence.Mapper[str]):
    """The same, for the eventsourcing library, whose own mapper would bypass pydantic."""

    def __init__(self) -> None:
        pass

    def to_stored_event(self, domain_event: Any) -> StoredEvent:
        return StoredEvent(*to_row(domain_event))

    def to_domain_event(self, stored_event: StoredEvent) -> Any:
        row = stored_event
        return to_event(str(row.originator_id), row.originator_version, row.topic, row.state)
