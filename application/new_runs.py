"""Making a run: for a caller, for a parent, or for a schedule's tick."""

import secrets
from datetime import datetime
from typing import Any

from ..domain import ids
from ..domain.commands import progression
from ..domain.events.lifecycle import Dispatched
from ..infrastructure.runs import Tracked
from .catalog import Entry


def new_run(entry: Entry, state: dict[str, bytes], now: datetime, **origin: Any) -> Tracked:
    """The id is chosen here, before the first try, so a write that is sent again is the same."""
    definition, routing = entry
    event = Dispatched(
        originator_id=ids.new_run_id(now, secrets.randbits(62)),
        originator_version=1,
        timestamp=now,
        workflow=definition.name,
        definition_version=definition.version,
        definition_hash=definition.hash,
        encoded_state=state,
        routing=routing,
        **origin,
    )
    return Tracked.new(progression.dispatch(event, definition))
