"""The rows that follow from the events of streams that are not runs."""

from ...domain.budgets import meters, periods, templates
from ...domain.events.budgets import BudgetTemplateSet, BudgetToppedUp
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
from ..database.writes import Row, Write
from . import lanes, stopped_runs, work_queue
from .meter_table import set_ceiling


def project(write: Write, event: Event) -> None:
    if not isinstance(event, DefinitionRecorded | DefinitionPublished):
        write.notices.add((wakeups.WORK, wakeups.NEW_WORK))
    match event:
        case QueueSet():
            section = "paused_queues" if event.is_paused else "resumed_queues"
            write.rows[section].append({"queue": event.queue})
        case SharedBudgetSet():
            meter = meters.meter(meters.SHARED, event.name)
            set_ceiling(write, meter, event.max_cost_units, **_terms(event))
        case BudgetTemplateSet():
            meter, terms = templates.meter(event.prefix), _terms(event)
            set_ceiling(write, meter, event.max_cost_units, **terms | {"period_ends_at": None})
            row: Row = {"meter": meter, "prefix": meters.meter(meters.SHARED, event.prefix)}
            write.rows["templates"].append({"ceiling": event.max_cost_units, **row, **terms})
        case BudgetToppedUp():
            stopped_runs.tell_of_top_up(write, event.name, event.cost_units)
        case GroupCapacitySet():
            set_ceiling(write, meters.meter(meters.CAPACITY, event.group), event.cost_units)
        case ScheduleSet(next_tick_at=None):
            write.rows["done_work"].append({"id": event.originator_id, "slot": lanes.TICK})
        case ScheduleSet(next_tick_at=at) if at:
            row = work_queue.chore(event.originator_id, lanes.TICK, at.timestamp(), at.timestamp())
            write.rows["work"].append(row)


def _terms(event: SharedBudgetSet | BudgetTemplateSet) -> Row:
    per, timezone = event.per, event.timezone
    ends_at = per and periods.period_end(per, timezone, event.timestamp).timestamp()
    return {"per": per, "timezone": timezone, "period_ends_at": ends_at, "warn_at": event.warn_at}
