"""Making, changing and removing schedules."""

from datetime import timedelta, tzinfo
from typing import Any, get_args

from ...domain import arguments
from ...domain.commands import settings
from ...domain.errors import ArgumentError
from ...domain.events.settings import Overlap
from ...domain.scheduling.cron import next_tick
from ...domain.values import ids
from ..new_runs import new_run
from ..options import RunOptions
from ..registry.blueprint import Blueprint
from ..runtime import Runtime
from . import dispatching

TAG = "schedule"
"""Each run that a schedule starts has its name under this tag."""


def schedule(
    runtime: Runtime,
    name: str,
    workflow: Blueprint | str,
    cron: str,
    timezone: str | tzinfo,
    state: object,
    overlap: Overlap,
    options: RunOptions,
) -> None:
    name, zone = arguments.name(name, "The schedule's name"), arguments.time_zone(timezone).key
    cron, now = arguments.name(cron, "cron"), runtime.clock.now()
    request = _request(runtime, name, workflow, options)
    after = max(now, request.start_at - timedelta.resolution) if request.start_at else now
    rules: dict[str, Any] = {
        "schedule": name,
        "cron": cron,
        "timezone": zone,
        "overlap": arguments.choice(overlap, "overlap", get_args(Overlap)),
        "start_at": request.start_at,
        "next_tick_at": next_tick(cron, zone, after),
        "state": dispatching.initial(state),
        "tags": request.tags,
        "workflow": request.name,
        "default_limits": runtime.default_limits,
    }
    entry, is_by_name = request.entry(), request.blueprint is None
    # This refuses a state that is too large.
    new_run(entry, rules["state"], now, default_limits=runtime.default_limits)
    rules |= {
        "definition_hash": None if is_by_name else entry.definition.hash,
        "routing": None if is_by_name else entry.routing,
        "pinned_version": request.version if is_by_name else None,
        "rerouted": request.routing if is_by_name else {},
    }
    runtime.store.change_setting(
        ids.stream_id("schedule", name), lambda setting: settings.schedule(setting, **rules)
    )


def unschedule(runtime: Runtime, name: str) -> None:
    name = arguments.name(name, "The schedule's name")
    runtime.store.change_setting(
        ids.stream_id("schedule", name), lambda setting: settings.unschedule(setting, name)
    )


def _request(
    runtime: Runtime, name: str, workflow: Blueprint | str, options: RunOptions
) -> dispatching.Request:
    if "idempotency_key" in options or getattr(workflow, "idempotency_key", None):
        raise ArgumentError("A scheduled workflow can have no idempotency key: it runs often.")
    if "connection" in options:
        raise ArgumentError("A schedule takes no connection: workers dispatch its runs.")
    request = dispatching.Request(runtime, workflow, options)
    if request.tags.get(TAG, name) != name:
        raise ArgumentError(f"The tag {TAG!r} is taken: it holds the schedule's name.")
    arguments.tags(request.tags | {TAG: name})
    return request
