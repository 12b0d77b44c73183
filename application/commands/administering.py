"""Settings that hold across runs: current definitions, queues, groups and retention."""

from ...domain import arguments
from ...domain.arguments import Duration
from ...domain.budgets import meters
from ...domain.commands import settings
from ...domain.values import ids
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


def set_retention(runtime: Runtime, duration: Duration | None) -> None:
    seconds = arguments.optional(arguments.seconds, duration, "The retention")
    runtime.store.change_setting(
        settings.RETENTION_STREAM, lambda setting: settings.set_retention(setting, seconds)
    )
