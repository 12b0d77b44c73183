"""The rows that follow from the events of streams that are not runs."""

from ..domain import calendar, meters
from ..domain.events.base import Event
from ..domain.events.settings import GroupCapacitySet, QueueSet, ScheduleSet, SharedBudgetSet
from . import lanes, wakeups
from .draws import set_ceiling
from .writes import Write


def project(write: Write, event: Event) -> None:
    write.notices.add((wakeups.WORK, wakeups.NEW_WORK))
    match event:
        case QueueSet():
            section = "paused_queues" if event.is_paused else "resumed_queues"
            write.rows[section].append({"queue": event.queue})
        case SharedBudgetSet(per=per, timezone=timezone):
            ends_at = per and calendar.period_end(per, timezone, event.timestamp).timestamp()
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
