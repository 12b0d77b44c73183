"""Settings that hold across runs: current definitions, queues, shared budgets and groups."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, tzinfo
from typing import Any, get_args

from ..domain import arguments, calendar, ids, meters
from ..domain.events.base import Event
from ..domain.events.settings import GroupCapacitySet, Period, QueueSet, SharedBudgetSet
from ..infrastructure import meters as stored_meters
from ..infrastructure import settings
from ..infrastructure.writes import Write
from .core import Core


@dataclass(frozen=True, slots=True)
class SharedBudget:
    name: str
    max_cost_units: int
    cost_units: int
    """What has been spent: in this period, if the budget has one."""
    in_flight: int
    """What running attempts and open holds have set aside, besides."""
    per: str | None
    timezone: str
    period_ends_at: datetime | None


class Administering(Core):
    def set_current(self, name: str, definition_hash: str, reason: str = "") -> None:
        """Choose the definition that dispatches by name get, as after a bad deploy."""
        name = arguments.name(name, "The workflow's name")
        definition_hash = arguments.name(definition_hash, "definition_hash")
        self._catalog.set_current(name, definition_hash, arguments.reason(reason))

    def pause_queue(self, name: str, reason: str = "") -> None:
        """Start no handler on this queue. Those that are running finish."""
        self._set_queue(name, True, reason)

    def resume_queue(self, name: str, reason: str = "") -> None:
        self._set_queue(name, False, reason)

    def set_shared_budget(
        self,
        name: str,
        max_cost_units: int,
        per: Period | None = None,
        timezone: str | tzinfo = "UTC",
    ) -> None:
        """Cap the runs that are charged to this name, together. What was spent stays counted."""
        name = arguments.name(name, "The shared budget's name")
        self._set(
            ids.stream_id(meters.SHARED, name),
            SharedBudgetSet,
            name=name,
            max_cost_units=arguments.count(max_cost_units, "max_cost_units"),
            per=None if per is None else arguments.choice(per, "per", get_args(Period)),
            timezone=calendar.time_zone(timezone).key,
        )

    def shared_budget(self, name: str) -> SharedBudget:
        name = arguments.name(name, "The shared budget's name")
        self._catalog.require_shared_budget(name)
        reading, per, zone = stored_meters.read(
            self._store.database, meters.meter(meters.SHARED, name)
        )
        spent, reserved, held = reading.amounts
        return SharedBudget(
            name, reading.ceiling or 0, spent, reserved + held, per, zone or "UTC", reading.frees_at
        )

    def list_shared_budgets(self) -> list[SharedBudget]:
        names = stored_meters.owners(self._store.database, meters.SHARED)
        return [self.shared_budget(name) for name in names]

    def set_group_capacity(self, group: str, cost_units: int | None) -> None:
        """Limit the summed cost of the group's running attempts. None lifts the limit."""
        group = arguments.name(group, "The group")
        cost_units = None if cost_units is None else arguments.count(cost_units, "cost_units")
        stream_id = ids.stream_id(meters.CAPACITY, group)
        self._set(stream_id, GroupCapacitySet, group=group, cost_units=cost_units)

    def _set_queue(self, name: str, is_paused: bool, reason: str) -> None:
        name, reason = arguments.name(name, "The queue"), arguments.reason(reason)
        self._set(
            ids.stream_id("queue", name), QueueSet, queue=name, is_paused=is_paused, reason=reason
        )

    def _set(self, stream_id: str, kind: Callable[..., Event], **fields: Any) -> None:
        """Record a setting unless it stands already, so an app can declare it at every start."""
        while True:
            latest = self._store.latest(stream_id, Event)
            if latest and all(getattr(latest, name) == value for name, value in fields.items()):
                return
            write = Write()
            settings.project(write, self._store.append(write, stream_id, latest, kind, **fields))
            if self._store.writer.commit(write) is None:
                return
