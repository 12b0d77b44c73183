"""Settings that hold across runs: current definitions, queues, groups and schedules."""

from datetime import tzinfo
from typing import Any

from ...domain import arguments
from ...domain.budgets import meters
from ...domain.commands import settings
from ...domain.errors import ArgumentError
from ...domain.scheduling.cron import next_tick
from ...domain.values import ids
from ...domain.values.state import Update
from ..new_runs import new_run
from ..registry.blueprint import Blueprint
from ..runtime import Runtime


def set_current(runtime: Runtime, name: str, definition_hash: str, reason: str) -> None:
    name = arguments.name(name, "The workflow's name")
    definition_hash = arguments.name(definition_hash, "definition_hash")
    runtime.catalog.set_current(name, definition_hash, arguments.reason(reason))


def set_queue(runtime: Runtime, name: str, reason: str, *, is_paused: bool) -> None:
    name, reason = arguments.name(name, "The queue"), arguments.reason(reason)
    runtime.store.change_setting(
        ids.stream_id("queue", name),
        lambda setting: settings.set_queue(setting, name, reason, is_paused=is_paused),
    )


def set_group_capacity(runtime: Runtime, group: str, cost_units: int | None) -> None:
    group = arguments.name(group, "The group")
    capacity = arguments.optional(arguments.count, cost_units, "cost_units")
    runtime.store.change_setting(
        ids.stream_id(meters.CAPACITY, group),
        lambda setting: settings.set_group_capacity(setting, group, capacity),
    )


def schedule(
    runtime: Runtime,
    name: str,
    workflow: Blueprint | str,
    cron: str,
    timezone: str | tzinfo,
    state: object,
) -> None:
    name, zone = arguments.name(name, "The schedule's name"), arguments.time_zone(timezone).key
    cron, now = arguments.name(cron, "cron"), runtime.clock.now()
    rules: dict[str, Any] = {"schedule": name, "cron": cron, "timezone": zone}
    rules["next_tick_at"] = next_tick(cron, zone, now)
    rules["state"] = Update.of_data(state, "The initial state").put
    if not isinstance(workflow, Blueprint):
        entry = runtime.catalog.current(arguments.name(workflow, "The workflow"))
        rules |= {"definition_hash": None, "routing": None}
    elif workflow.idempotency_key is None:
        entry = runtime.catalog.record(workflow)
        rules |= {"definition_hash": entry.definition.hash, "routing": entry.routing}
    else:
        raise ArgumentError("A scheduled workflow can have no idempotency key: it runs often.")
    runtime.catalog.require_shared_budgets(entry.routing.shared_budgets)
    limits = runtime.default_limits
    new_run(entry, rules["state"], now, default_limits=limits)  # Refuses a state that is too large.
    rules |= {"workflow": entry.definition.name, "default_limits": limits}
    runtime.store.change_setting(
        ids.stream_id("schedule", name), lambda setting: settings.schedule(setting, **rules)
    )


def unschedule(runtime: Runtime, name: str) -> None:
    name = arguments.name(name, "The schedule's name")
    runtime.store.change_setting(
        ids.stream_id("schedule", name), lambda setting: settings.unschedule(setting, name)
    )
