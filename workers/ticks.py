"""A schedule's tick. Its run and the schedule's next event are one write."""

import logging

from ..application.catalog import Catalog
from ..domain import calendar
from ..domain.errors import BudgetExceededError
from ..domain.events.settings import ScheduleSet
from ..infrastructure import settings, tracing
from ..infrastructure.store import Store
from ..infrastructure.writes import Write
from .spans import DispatchSpans

_logger = logging.getLogger("reins")


def tick(stream_id: str, store: Store, catalog: Catalog) -> None:
    """If the write is refused, whoever changed the schedule has also set its next tick."""
    latest, now, write = store.latest(stream_id, ScheduleSet), store.clock.now(), Write()
    if latest is None:
        return
    traced = DispatchSpans(None, {"schedule": latest.schedule})
    if latest.next_tick_at is None or now < latest.next_tick_at:
        write.expect(stream_id, latest.version)
        settings.project(write, latest)
    else:
        fields = latest.rules()
        fields["next_tick_at"] = calendar.next_tick(latest.cron, latest.timezone, now)
        fields["started_run_id"] = _start(latest, store, catalog, write, traced)
        settings.project(write, store.append(write, stream_id, latest, ScheduleSet, **fields))
    if store.writer.commit(write) is None:
        for span in traced.spans:
            tracing.end(span)


def _start(
    schedule: ScheduleSet, store: Store, catalog: Catalog, write: Write, traced: DispatchSpans
) -> str | None:
    entry = catalog.resolve(schedule.workflow, schedule.definition_hash, schedule.routing)
    origin = {"tags": {"schedule": schedule.schedule}, "default_limits": schedule.default_limits}
    try:
        tracked = traced.new_run(entry, schedule.state, store.clock.now(), **origin)
    except BudgetExceededError as error:
        _logger.error("The schedule %r started no run: %s", schedule.schedule, error)
        return None
    tracked.save(write)
    return tracked.run.id
