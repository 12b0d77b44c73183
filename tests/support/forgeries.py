"""Exports that tell of other events than were recorded, with nothing to show the edit."""

import base64
from contextlib import suppress

import cbor2

from reins import DatabaseError
from reins.application.history import exports, imports


def exact(entry):
    return cbor2.loads(base64.b64decode(entry["cbor"]))


def forged(document, change):
    """With the exact events changed and the readable parts made to agree, as a forger would."""
    records = [exact(entry) for entry in document["events"]]
    change(records)
    entries = [{"cbor": base64.b64encode(cbor2.dumps(record)).decode()} for record in records]
    for entry in entries:
        with suppress(ValueError, TypeError, LookupError, cbor2.CBORError, DatabaseError):
            entry.update(exports.event_record(imports._event(entry)))
    kept = {name: document[name] for name in ("format", "definition", "child_definitions")}
    return kept | {"events": entries}
