"""Making a run: for a caller, for a parent, or for a schedule's tick."""

import secrets
from contextlib import suppress
from datetime import datetime
from typing import Any

from ..domain import ids
from ..domain.commands import progression
from ..domain.errors import BudgetExceededError
from ..domain.events.lifecycle import Dispatched
from ..infrastructure import stencils, tracing
from ..infrastructure.runs import Tracked
from ..infrastructure.writes import Write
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


class Starter:
    """Makes the writes that dispatch runs of one definition and routing."""

    def __init__(self, entry: Entry, default_limits: dict[str, int], now: datetime) -> None:
        self._entry = entry
        self._default_limits = default_limits
        self._stencil = None
        with suppress(BudgetExceededError):  # Then so will every real state be, with its own size.
            first = new_run(entry, {}, now, default_limits=default_limits)
            self._stencil = stencils.Stencil(first) if stencils.fits(first.run) else None

    def write(
        self, state: dict[str, bytes], now: datetime, key: str | None, tags: dict[str, str]
    ) -> Write:
        if self._stencil:
            return self._stencil.stamp(state, now, key, tags, tracing.current())
        self.run(state, now, key, tags).save(write := Write())
        return write

    def run(
        self, state: dict[str, bytes], now: datetime, key: str | None, tags: dict[str, str]
    ) -> Tracked:
        origin = {"idempotency_key": key, "tags": tags, "default_limits": self._default_limits}
        return new_run(self._entry, state, now, trace_context=tracing.current(), **origin)
