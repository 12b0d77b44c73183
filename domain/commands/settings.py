"""The streams that are not runs: definitions, queues, shared budgets, groups and schedules."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple, cast

from .. import arguments
from ..budgets.units import CostUnit
from ..definitions.definition import Definition
from ..definitions.routing import Routing
from ..errors import ArgumentError
from ..events.budgets import BudgetTemplateSet, BudgetToppedUp
from ..events.settings import (
    CostUnitSet,
    DefinitionPublished,
    DefinitionRecorded,
    GroupCapacitySet,
    Period,
    PurgeReversed,
    QueueSet,
    RetentionSet,
    RunsPurged,
    ScheduleSet,
    SharedBudgetSet,
    SignedOut,
    TombstonesMerged,
)
from ..model import Event
from ..scheduling import cron
from ..values import ids

COST_UNIT_STREAM = ids.stream_id("cost_unit", "")
RETENTION_STREAM = ids.stream_id("retention", "")
TEMPLATES_STREAM = ids.stream_id("budget_templates", "")

_STAND_IN = "It was the first to be used, before any was published."


@dataclass(slots=True)
class Setting:
    """A stream that is found by a name. Its latest event holds."""

    id: str
    latest: Event | None
    now: datetime
    new_event: Event | None = None

    @property
    def version(self) -> int:
        return self.latest.version if self.latest else 0

    def record(self, kind: Callable[..., Event], **fields: Any) -> Event:
        self.new_event = kind(
            originator_id=self.id, originator_version=self.version + 1, timestamp=self.now, **fields
        )
        return self.new_event

    def declare(self, kind: Callable[..., Event], **fields: Any) -> None:
        """Record it unless it stands already, so that an app can declare it at every start."""
        latest = self.latest
        if not latest or any(getattr(latest, name) != value for name, value in fields.items()):
            self.record(kind, **fields)


def set_queue(setting: Setting, queue: str, reason: str, *, is_paused: bool) -> None:
    setting.declare(QueueSet, queue=queue, is_paused=is_paused, reason=reason)


class Terms(NamedTuple):
    """What a shared budget, or a template of them, is set to."""

    max_cost_units: int
    per: Period | None = None
    timezone: str = "UTC"
    warn_at: float | None = None


def set_shared_budget(setting: Setting, name: str, terms: Terms) -> None:
    setting.declare(SharedBudgetSet, name=name, **terms._asdict())


def set_budget_template(
    setting: Setting, prefix: str, standing: Terms | None, terms: Terms
) -> None:
    if terms != standing:
        setting.record(BudgetTemplateSet, prefix=prefix, **terms._asdict())


def top_up(
    setting: Setting, name: str, allowed: int, cost_units: int, reason: str, key: str | None
) -> None:
    if setting.latest is None:
        arguments.count(allowed + cost_units, "The limit with this top-up")
        fields = {"cost_units": cost_units, "reason": reason, "idempotency_key": key}
        setting.record(BudgetToppedUp, name=name, **fields)


def set_cost_unit(setting: Setting, unit: CostUnit) -> None:
    setting.declare(CostUnitSet, unit=unit.name)


def set_retention(setting: Setting, seconds: float | None) -> None:
    setting.declare(RetentionSet, seconds=seconds)


def set_group_capacity(setting: Setting, group: str, cost_units: int | None) -> None:
    setting.declare(GroupCapacitySet, group=group, cost_units=cost_units)


def sign_out(setting: Setting) -> None:
    setting.declare(SignedOut)


def record_definition(setting: Setting, definition: Definition) -> None:
    if setting.latest is None:
        setting.record(DefinitionRecorded, definition_hash=definition.hash, definition=definition)


def publish_if_first(setting: Setting, definition: Definition, routing: Routing) -> None:
    """A name's first definition is current for a start."""
    if setting.latest is None:
        _publish(setting, definition, routing, _STAND_IN)


def publish(
    setting: Setting,
    earlier: Sequence[DefinitionPublished],
    definition: Definition,
    routing: Routing,
) -> None:
    """Only a first publication counts, so an old worker's restart changes nothing."""
    published = ((e.definition_hash, e.routing) for e in earlier if e.reason != _STAND_IN)
    if (definition.hash, routing) not in published:
        _publish(setting, definition, routing, "")


def set_current(
    setting: Setting,
    earlier: Sequence[DefinitionPublished],
    definition: Definition,
    reason: str,
    first_routing: Routing,
) -> None:
    """It goes back to the routing that it was last published with."""
    if not earlier:  # The name is known only from an import.
        _publish(setting, definition, first_routing, reason)
    elif earlier[-1].definition_hash != definition.hash:
        own = (e.routing for e in reversed(earlier) if e.definition_hash == definition.hash)
        _publish(setting, definition, next(own, earlier[-1].routing), reason)


def _publish(setting: Setting, definition: Definition, routing: Routing, reason: str) -> None:
    fields = {"definition_hash": definition.hash, "routing": routing, "reason": reason}
    setting.record(DefinitionPublished, workflow=definition.name, **fields)


def schedule(setting: Setting, **rules: Any) -> None:
    """`rules` are the fields of `ScheduleSet`. An unchanged rhythm keeps its tick, if overdue."""
    if not isinstance(latest := setting.latest, ScheduleSet):
        setting.record(ScheduleSet, **rules)
        return
    standing = latest.rules()
    is_same_rhythm = all(standing[part] == rules[part] for part in ("cron", "timezone"))
    if is_same_rhythm and (due_at := latest.next_tick_at):
        is_put_off = rules["start_at"] and due_at < rules["start_at"]
        is_brought_on = rules["start_at"] != latest.start_at and due_at > rules["next_tick_at"]
        rules["next_tick_at"] = rules["next_tick_at"] if is_put_off or is_brought_on else due_at
    _reschedule(setting, latest, rules)


def unschedule(setting: Setting, name: str) -> None:
    if not isinstance(setting.latest, ScheduleSet):
        raise ArgumentError(f"There is no schedule {name!r}.")
    _reschedule(setting, setting.latest, setting.latest.rules() | {"next_tick_at": None})


def _reschedule(setting: Setting, standing: ScheduleSet, rules: dict[str, Any]) -> None:
    changed = ScheduleSet(**dict(standing) | rules)
    if changed != standing:
        setting.record(ScheduleSet, earlier_run_id=standing.last_run_id, **changed.rules())


def tick(
    setting: Setting, standing: ScheduleSet, started_run_id: str | None, refusal: str | None = None
) -> None:
    """The next tick is the first from now, so ticks that were missed start one run in all."""
    next_tick_at = cron.next_tick(standing.cron, standing.timezone, setting.now)
    setting.record(
        ScheduleSet,
        started_run_id=started_run_id,
        refusal=refusal,
        is_skipped=not (started_run_id or refusal),
        earlier_run_id=None if started_run_id else standing.last_run_id,
        **standing.rules() | {"next_tick_at": next_tick_at},
    )


def leave_tombstone(setting: Setting, **sums: Any) -> RunsPurged:
    """`sums` are the event's fields."""
    return cast("RunsPurged", setting.record(RunsPurged, **sums))


def merge_tombstones(setting: Setting, **sums: Any) -> TombstonesMerged:
    """`sums` are the event's fields."""
    return cast("TombstonesMerged", setting.record(TombstonesMerged, **sums))


def reverse_purge(setting: Setting, **sums: Any) -> None:
    """`sums` are the fields of `PurgeReversed`."""
    setting.record(PurgeReversed, **sums)
