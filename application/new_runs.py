"""Making a run: for a caller, for a parent, or for a schedule's tick."""

import secrets
from contextlib import suppress
from datetime import datetime
from typing import Any

from ..domain.commands import progression
from ..domain.definitions.routing import Routing
from ..domain.errors import BudgetExceededError
from ..domain.values import ids
from ..infrastructure import tracing
from ..infrastructure.commit import dispatch_templates
from ..infrastructure.database.clock import Clock
from ..infrastructure.database.writes import Write
from ..infrastructure.event_log.run_repository import Tracked
from .registry.catalog import Entry

_MAX_FACTORIES = 1024


def new_run(entry: Entry, state: dict[str, bytes], now: datetime, **origin: Any) -> Tracked:
    """The id is chosen here, before the first try, so a write that is sent again is the same."""
    run_id = ids.new_run_id(now, secrets.randbits(62))
    return Tracked.new(progression.dispatch(run_id, *entry, state, now, **origin))


class RunFactory:
    """Makes the writes that dispatch runs of one definition and routing."""

    def __init__(self, entry: Entry, default_limits: dict[str, int], now: datetime) -> None:
        self._entry = entry
        self.routing = entry.routing
        self._default_limits = default_limits
        self._template = None
        with suppress(BudgetExceededError):  # Then so will every real state be, with its own size.
            first = new_run(entry, {}, now, default_limits=default_limits)
            self._template = (
                dispatch_templates.DispatchTemplate(first)
                if dispatch_templates.fits(first.run)
                else None
            )

    def write(
        self,
        state: dict[str, bytes],
        now: datetime,
        key: str | None,
        tags: dict[str, str],
        start_at: datetime | None = None,
    ) -> Write:
        if self._template and not start_at:
            return self._template.fill(state, now, key, tags, tracing.current())
        self.run(state, now, key, tags, start_at).save(write := Write())
        return write

    def run(
        self,
        state: dict[str, bytes],
        now: datetime,
        key: str | None,
        tags: dict[str, str],
        start_at: datetime | None = None,
    ) -> Tracked:
        origin = {"idempotency_key": key, "tags": tags, "default_limits": self._default_limits}
        return new_run(
            self._entry, state, now, start_at=start_at, trace_context=tracing.current(), **origin
        )


class RunFactories:
    def __init__(self, default_limits: dict[str, int]) -> None:
        self._default_limits = default_limits
        self._known: dict[tuple[str, Routing], RunFactory] = {}

    def of(self, entry: Entry, clock: Clock) -> RunFactory:
        key = entry.definition.hash, entry.routing
        if (factory := self._known.get(key)) is None:
            if len(self._known) >= _MAX_FACTORIES:
                self._known.clear()
            factory = self._known[key] = RunFactory(entry, self._default_limits, clock.now())
        return factory
