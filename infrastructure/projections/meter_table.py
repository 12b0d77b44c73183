"""The table of meters: reading one, and what a run's write adds to them."""

from collections import Counter
from datetime import UTC, datetime
from typing import NamedTuple

from ...domain.budgets import meters, periods
from ...domain.budgets.budget import TREE_LIMITS
from ...domain.budgets.meters import Amounts, Reading
from ...domain.definitions.call import Call
from ...domain.events.lifecycle import BudgetRaised, Dispatched
from ...domain.events.steps import WorkflowsStarted
from ...domain.events.tasks import HoldPlaced
from ...domain.run import meter_readings
from ...domain.run.aggregate import Run, RunEvent
from ...domain.status import Status
from ..database import wakeups
from ..database.base import Database
from ..database.writes import Write
from .footprint import Footprint


class Meter(NamedTuple):
    reading: Reading
    per: str | None
    timezone: str | None


def read(database: Database, name: str, now: float | None = None) -> Meter:
    now = now or database.clock.seconds()
    ((ceiling, spent, reserved, held, per, timezone, ends_at, permits, frees_at),) = database.fetch(
        "meter", name=name, now=now
    )
    if per and ends_at <= now:  # The next commit that charges it will begin the new period.
        spent = 0
        ends_at = periods.period_end(per, timezone, datetime.fromtimestamp(now, UTC)).timestamp()
    frees_at = ends_at or frees_at
    amounts = Amounts(spent or 0, reserved or 0, (held or 0) + permits)
    reading = Reading(amounts, ceiling, frees_at and datetime.fromtimestamp(frees_at, UTC))
    return Meter(reading, per, timezone)


def readings(database: Database) -> meter_readings.MeterReadings:
    return meter_readings.MeterReadings(lambda name: read(database, name).reading)


def owners(database: Database, kind: str) -> list[str]:
    rows = database.fetch("meter_names", low=f"{kind}:", high=f"{kind};")
    return [name.partition(":")[2] for (name,) in rows]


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
    if run.id in origin.trees and kinds & {Dispatched, BudgetRaised}:
        for limit in TREE_LIMITS:
            set_ceiling(write, meters.meter(limit, run.id), run.progress.budget.limits.get(limit))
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
    }
    write.rows["ceilings"].append(row | period)
    write.notices.add((wakeups.WORK, wakeups.NEW_WORK))


def _change_meters(
    write: Write, run: Run, changes: dict[str, Amounts], started: list[Call], *, takes_more: bool
) -> None:
    ceilings, permits = _group_limits(write, run, started)
    is_undoing = run.progress.phase is Status.COMPENSATING and not run.definition.code
    exempt = run.progress.origin.cost_meters() if is_undoing or run.has_ended else []
    for name in changes.keys() | permits:
        change = changes.get(name, Amounts())
        growth = sum(change) + permits[name]
        is_strict = takes_more and growth > 0 and name not in exempt
        row = {"meter": name, "permits": permits[name], "ceiling": ceilings.get(name)}
        write.rows["draws"].append(row | change._asdict() | {"is_strict": is_strict})
        if is_strict:
            write.claims.add(("meter", name))
        elif growth < 0 or change.held < 0:
            write.notices.add((wakeups.WORK, wakeups.NEW_WORK))


def _group_limits(
    write: Write, run: Run, started: list[Call]
) -> tuple[dict[str, int | None], Counter[str]]:
    ceilings, permits = dict[str, int | None](), Counter[str]()
    for call in started:
        gates = call.gates()
        ceilings |= {gate.meter: gate.ceiling for gate in gates}
        if call.rate_limit:
            permits[gates[-1].meter] += 1
            expires_at = run.now.timestamp() + call.rate_limit[1]
            write.rows["permits"].append(
                {"meter": gates[-1].meter, "expires_at": expires_at, "count": 1}
            )
    return ceilings, permits
