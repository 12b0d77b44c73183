"""A schedule's tick. Its run and the schedule's next event are one write."""

from ...application.commands.scheduling import TAG
from ...application.runtime import Runtime
from ...domain.commands import settings
from ...domain.errors import ArgumentError, BudgetExceededError, WorkflowNotFoundError
from ...domain.events.settings import ScheduleSet
from ...infrastructure import tracing
from ...infrastructure.database.writes import Write
from ...infrastructure.logger import logger
from ...infrastructure.maintenance.reading import read
from ...infrastructure.projections.settings import project
from ..telemetry.spans import DispatchSpans


def tick(stream_id: str, runtime: Runtime) -> None:
    """If the write is refused, whoever changed the schedule has also set its next tick."""
    store, write = runtime.store, Write()
    setting = store.setting(stream_id)
    if not isinstance(latest := setting.latest, ScheduleSet):
        return
    traced = DispatchSpans(None, {"schedule": latest.schedule})
    if latest.next_tick_at is None or setting.now < latest.next_tick_at:
        write.expect(stream_id, latest.version)
        project(write, latest)
    elif _must_skip(latest, runtime):
        logger.info(
            "The schedule %r skipped a tick: run %s is unfinished.",
            latest.schedule,
            latest.last_run_id,
        )
        settings.tick(setting, latest, None)
        store.save_setting(setting, write)
    else:
        try:
            settings.tick(setting, latest, _start(latest, runtime, write, traced))
        except (ArgumentError, BudgetExceededError, WorkflowNotFoundError) as refusal:
            logger.error("The schedule %r started no run: %s", latest.schedule, refusal)
            settings.tick(setting, latest, None, str(refusal))
        store.save_setting(setting, write)
    if store.writer.commit(write) is None:
        for span in traced.spans:
            tracing.end(span)


def _must_skip(schedule: ScheduleSet, runtime: Runtime) -> bool:
    last = schedule.last_run_id if schedule.overlap == "skip" else None
    return bool(last and read(runtime.database, "unfinished", id=last))


def _start(schedule: ScheduleSet, runtime: Runtime, write: Write, traced: DispatchSpans) -> str:
    if schedule.pinned_version:
        entry = runtime.catalog.current(schedule.workflow, schedule.pinned_version)
    else:
        entry = runtime.catalog.resolve(
            schedule.workflow, schedule.definition_hash, schedule.routing
        )
    entry = entry._replace(routing=entry.routing.model_copy(update=schedule.rerouted))
    runtime.catalog.require_shared_budgets(entry.routing.shared_budgets)
    tags = schedule.tags | {TAG: schedule.schedule}
    origin = {"tags": tags, "default_limits": schedule.default_limits}
    tracked = traced.new_run(entry, schedule.state, runtime.clock.now(), **origin)
    tracked.save(write)
    return tracked.run.id
