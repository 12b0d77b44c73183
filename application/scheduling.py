"""Cron schedules. The schedule's stream fences its ticks, so each starts one run."""

from datetime import tzinfo

from ..domain import arguments, calendar, ids
from ..domain.errors import ArgumentError
from ..domain.events.settings import ScheduleSet
from ..domain.state import Update
from ..infrastructure import settings
from ..infrastructure.writes import Write
from .core import Core
from .new_runs import new_run
from .workflow_options import WorkflowOptions


class Scheduling(Core):
    def schedule(
        self,
        name: str,
        workflow: WorkflowOptions | str,
        cron: str,
        timezone: str | tzinfo = "UTC",
        state: object = None,
    ) -> None:
        """Start one run per tick. Ticks that were missed while no worker ran start one in all.

        Calling it again with the same arguments changes nothing.
        """
        name, zone = arguments.name(name, "The schedule's name"), calendar.time_zone(timezone).key
        cron, now = arguments.name(cron, "cron"), self._store.clock.now()
        tick = calendar.next_tick(cron, zone, now)
        put = Update.of_data(state, "The initial state").put
        if not isinstance(workflow, WorkflowOptions):
            entry = self._catalog.current(arguments.name(workflow, "The workflow"))
            pinned = {}
        elif workflow._blueprint.idempotency_key is None:
            entry = self._catalog.record(workflow._blueprint)
            pinned = {"definition_hash": entry.definition.hash, "routing": entry.routing}
        else:
            raise ArgumentError("A scheduled workflow can have no idempotency key: it runs often.")
        self._catalog.require_shared_budget(entry.routing.charge_to)
        new_run(entry, put, now, default_limits=self._default_limits)  # Refuses a state too large.
        self._set_schedule(
            name,
            {"definition_hash": None, "routing": None, **pinned}
            | {"workflow": entry.definition.name, "cron": cron, "timezone": zone, "state": put}
            | {"default_limits": self._default_limits, "next_tick_at": tick},
        )

    def unschedule(self, name: str) -> None:
        """Start no more runs. Those that were started go on."""
        self._set_schedule(arguments.name(name, "The schedule's name"), {"next_tick_at": None})

    def _set_schedule(self, name: str, wanted: dict[str, object]) -> None:
        stream_id = ids.stream_id("schedule", name)
        while True:
            latest = self._store.latest(stream_id, ScheduleSet)
            if latest is None and wanted["next_tick_at"] is None:
                raise ArgumentError(f"There is no schedule {name!r}.")
            standing = latest.rules() if latest else {}
            fields = standing | wanted | {"schedule": name}
            is_same_rhythm = all(
                standing.get(part) == fields[part] for part in ("cron", "timezone")
            )
            if is_same_rhythm and standing["next_tick_at"] and wanted["next_tick_at"]:
                fields["next_tick_at"] = standing["next_tick_at"]  # It may be overdue.
            if fields == standing:
                return
            write = Write()
            settings.project(
                write, self._store.append(write, stream_id, latest, ScheduleSet, **fields)
            )
            if self._store.writer.commit(write) is None:
                return
