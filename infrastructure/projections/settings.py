"""The rows that follow from the events of streams that are not runs."""

from ...domain.budgets import meters, periods
from ...domain.events.settings import (
    DefinitionPublished,
    DefinitionRecorded,
    GroupCapacitySet,
    QueueSet,
    ScheduleSet,
    SharedBudgetSet,
)
from ...domain.model import Event
from ..database import wakeups
from ..database.writes import Write
from . import lanes
from .meter_table import set_ceiling


def project(write: Write, event: Event) -> None:
    if not isinstance(event, DefinitionRecorded | DefinitionPublished):
        write.notices.add((wakeups.WORK, wakeups.NEW_WORK))
    match event:
        case QueueSet():
            section = "paused_queues" if event.is_paused else "resumed_queues"
            write.rows[section].append({"queue": event.queue})
        case SharedBudgetSet(per=per, timezone=timezone):
            ends_at = per and periods.period_end(per, timezone, event.timestamp).timestamp()
            meter = meters.meter(meters.SHARED, event.name)
            period = {"per": per, "timezone": timezone, "period_ends_at": ends_at}
            set_ceiling(write, meter, event.max_cost_units, **period)
        case GroupCapacitySet():
            set_ceiling(write, meters.meter(meters.CAPACITY, event.group), event.cost_units)
        case ScheduleSet(next_tick_at=None):
            write.rows["done_work"].append({"id": event.originator_id, "slot": lanes.TICK})
        case ScheduleSet(next_tick_at=at) if at:
            row = {"id": event.originator_id, "slot": lanes.TICK, "lane": "", "priority": 0}
            write.rows["work"].append(row | {"since": at.timestamp(), "due_at": at.timestamp()})
