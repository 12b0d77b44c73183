"""The table of meters: reading one, and what a run's write adds to them."""

import json
from collections.abc import Callable, Collection, Sequence
from datetime import UTC, datetime
from functools import cache, partial
from typing import Any, NamedTuple

from ...domain.budgets import meters, nested_trees, periods
from ...domain.budgets.budget import TREE_LIMITS
from ...domain.budgets.lines import Line
from ...domain.budgets.meters import Amounts, Reading
from ...domain.commands.settings import Terms
from ...domain.definitions.call import Call
from ...domain.events.lifecycle import BudgetExceeded, BudgetRaised, Dispatched
from ...domain.events.settings import Period
from ...domain.events.steps import WorkflowsStarted
from ...domain.events.tasks import HoldPlaced
from ...domain.run import meter_readings
from ...domain.run.aggregate import Run, RunEvent
from ...domain.status import Status
from ..database import wakeups
from ..database.base import Database, Reader
from ..database.writes import Write
from . import hold_lines, stopped_runs
from .footprint import Footprint


class Meter(NamedTuple):
    reading: Reading
    per: Period | None
    timezone: str | None

    @property
    def terms(self) -> Terms | None:
        """Of a shared budget or a template, as they were set."""
        if not (ceiling := self.reading.ceiling):
            return None
        limit = ceiling - self.reading.topped_up
        return Terms(limit, self.per, self.timezone or "UTC", self.reading.warn_at)


def read(database: Database, name: str, now: float | None = None) -> Meter:
    return read_many(database, [name], now)[name]


def read_many(
    database: Database, names: Collection[str], now: float | None = None
) -> dict[str, Meter]:
    now = now or database.clock.seconds()
    statement = "meters.behind" if database.is_old() else "meters"
    rows = database.fetch(statement, names=json.dumps(dict.fromkeys(names, 0)), now=now)
    period_end = cache(partial(periods.period_end, now=datetime.fromtimestamp(now, UTC)))
    found = {row[0]: _meter(row[:-1], now, period_end) for row in rows}
    for name, _, _, spent, reserved, held, *_, kept_free in rows:
        if kept_free:
            reading = found[name].reading
            reading.kept_free = kept_free
            reading.line = Line(hold_lines.standing(database, name, spent + reserved + held))
    return found


def _meter(row: Sequence[Any], now: float, period_end: Callable[[str, str], datetime]) -> Meter:
    name, source, ceiling, spent, reserved, held, per, timezone, ends_at = row[:9]
    warn_at, topped_up, template, permits, permit_ends_at = row[9:]
    if per and (ends_at or 0) <= now:  # The next commit that charges it will begin the new period.
        ceiling, spent, topped_up = ceiling - topped_up, 0, 0
        frees_at = period_end(per, timezone)
    else:
        frees_at = (at := ends_at or permit_ends_at) and datetime.fromtimestamp(at, UTC)
    amounts = Amounts(spent or 0, reserved or 0, (held or 0) + (permits or 0))
    reading = Reading(amounts, ceiling, frees_at, warn_at=warn_at, topped_up=topped_up or 0)
    reading.template = template if source == name else source
    return Meter(reading, per, timezone)


def read_readings(database: Database, names: Collection[str]) -> dict[str, Reading]:
    return {name: meter.reading for name, meter in read_many(database, names).items()}


def readings(database: Database) -> meter_readings.MeterReadings:
    return meter_readings.MeterReadings(partial(read_readings, database))


def names(reader: Reader, kind: str) -> list[str]:
    """Of the meters of this kind that have a ceiling, in order."""
    return [name for (name,) in reader.fetch("meter_names", low=f"{kind}:", high=f"{kind};")]


def charge(
    write: Write, run: Run, events: list[RunEvent], before: Footprint, after: Footprint
) -> None:
    """New work must fit under every meter's ceiling, and start only on a queue that is open."""
    origin = run.progress.origin
    started = [
        step_run.call(index)
        for step_run in run.progress.step_runs.running()
        for index, task in step_run.running.items()
        if task.token > before.version
    ]
    if started:
        write.rows["open_queues"].append({"queue": origin.routing.queue})
        write.claims.add(("queue", origin.routing.queue))
    if not run.is_metered:
        return
    kinds = set(map(type, events))
    if kinds & {Dispatched, BudgetRaised} and nested_trees.has_limit(run.progress.budget.limits):
        for limit in TREE_LIMITS:
            set_ceiling(write, meters.meter(limit, run.id), run.progress.budget.limits.get(limit))
    if origin.routing.charge_to and (before.has_ended or BudgetExceeded in kinds):
        stopped_runs.project(write, run, has_just_stopped=BudgetExceeded in kinds)
    if before.shares or after.shares or any(call.is_grouped for call in started):
        takes_more = bool(started or kinds & {HoldPlaced, WorkflowsStarted})
        changes = meter_readings.difference(before.shares, after.shares)
        _change_meters(write, run, changes, started, takes_more=takes_more)


def set_ceiling(write: Write, meter: str, ceiling: int | None, **period: object) -> None:
    row = {
        "meter": meter,
        "ceiling": ceiling,
        "per": None,
        "timezone": None,
        "period_ends_at": None,
        "warn_at": None,
    }
    write.rows["ceilings"].append(row | period)
    write.notices.add(wakeups.room_in(meter))
    write.notices.add((wakeups.WORK, wakeups.NEW_WORK))


def _change_meters(
    write: Write, run: Run, changes: dict[str, Amounts], started: list[Call], *, takes_more: bool
) -> None:
    ceilings, permits = _group_limits(write, run, [call for call in started if call.is_grouped])
    is_undoing = run.progress.phase is Status.COMPENSATING and not run.definition.code
    exempt = run.cost_meters if is_undoing or run.has_ended else []
    for name in changes.keys() | permits:
        spent, reserved, held = changes.get(name, (0, 0, 0))
        growth = spent + reserved + held + permits.get(name, 0)
        is_strict = takes_more and growth > 0 and name not in exempt
        write.rows["draws"].append(
            {
                "meter": name,
                "spent": spent,
                "reserved": reserved,
                "held": held,
                "permits": permits.get(name, 0),
                "ceiling": ceilings.get(name),
                "is_strict": is_strict,
            }
        )
        if is_strict:
            write.claims.add(("meter", name))
        elif growth < 0 or held < 0:
            write.notices.add(wakeups.room_in(name))
            write.notices.add((wakeups.WORK, wakeups.NEW_WORK))


def _group_limits(
    write: Write, run: Run, started: list[Call]
) -> tuple[dict[str, int | None], dict[str, int]]:
    ceilings: dict[str, int | None] = {}
    permits: dict[str, int] = {}
    tenant = run.progress.origin.routing.tenant
    for call in started:
        ceilings |= {gate.meter: gate.ceiling for gate in call.gates(tenant)}
        for meter, expires_at in call.permits(tenant, run.now).items():
            permits[meter] = permits.get(meter, 0) + 1
            write.rows["permits"].append({"meter": meter, "expires_at": expires_at, "count": 1})
    return ceilings, permits
