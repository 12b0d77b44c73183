"""The streams that are not runs. Each is found by a name, and its latest event holds."""

from datetime import datetime
from typing import Any, Literal

from pydantic import Field

from ..definitions.definition import Definition
from ..definitions.routing import Routing
from ..model import Event
from .base import Encoded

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
    refusal: str | None = None
    """Why this tick started no run."""

    def rules(self) -> dict[str, Any]:
        """The fields that carry over to the next event."""
        own = type(self).model_fields.keys() - Event.model_fields.keys()
        return {name: getattr(self, name) for name in own - {"started_run_id", "refusal"}}


class SharedBudgetSet(Event):
    name: str
    max_cost_units: int
    per: Period | None = None
    timezone: str = "UTC"


class CostUnitSet(Event):
    unit: str | None = None


class GroupCapacitySet(Event):
    group: str
    cost_units: int | None = None


class RunsPurged(Event):
    """A tombstone, alone in its stream. It holds sums, and none of the runs' values."""

    run_ids: list[str]
    tallies: list[tuple[str, int, str, str, str, str, int]]
    """What the runs had added to the dashboards: the fields of a `Tally`, and an amount."""
    spent: list[tuple[str, int, int]]
    """What they had put on each meter, with the start of the minute if that can matter."""
    ceilings: dict[str, int]
    """The limits of the trees that they headed, under which a fork may still be running."""
