"""The streams that are not runs. Each is found by a name, and its latest event holds."""

from datetime import datetime
from typing import Any, Literal

from pydantic import Field

from ..definition import Definition
from ..routing import Routing
from .base import Encoded, Event

Period = Literal["hour", "day", "month"]


class DefinitionRecorded(Event):
    definition_hash: str
    definition: Definition


class DefinitionPublished(Event):
    """This definition is now its name's current one."""

    workflow: str
    definition_hash: str
    routing: Routing
    reason: str = ""


class QueueSet(Event):
    queue: str
    is_paused: bool
    reason: str = ""


class ScheduleSet(Event):
    """A schedule as it now stands: recorded when it is made or changed, and at each tick."""

    schedule: str
    workflow: str
    definition_hash: str | None = None
    routing: Routing | None = None
    cron: str
    timezone: str
    state: dict[str, Encoded] = Field(default={})
    default_limits: dict[str, int] = Field(default={})
    next_tick_at: datetime | None = None
    """Absent once the schedule has been removed."""
    started_run_id: str | None = None

    def rules(self) -> dict[str, Any]:
        """The fields that carry over to the next event."""
        own = type(self).model_fields.keys() - Event.model_fields.keys() - {"started_run_id"}
        return {name: getattr(self, name) for name in own}


class SharedBudgetSet(Event):
    name: str
    max_cost_units: int
    per: Period | None = None
    timezone: str = "UTC"


class GroupCapacitySet(Event):
    group: str
    cost_units: int | None = None
