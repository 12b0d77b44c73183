"""Storing a run whose events happened earlier: an import, or a fork."""

from bisect import bisect_left
from collections.abc import Container, Sequence
from functools import cache

from ...domain.budgets import meters, periods
from ...domain.budgets.meters import Amounts
from ...domain.definitions.definition import Definition
from ...domain.events import replay
from ...domain.run import meter_readings
from ...domain.run.aggregate import Run, RunEvent
from ..database.base import Database
from ..database.writes import Write
from ..event_log.run_repository import Tracked
from ..projections import meter_table


def save(
    database: Database,
    run: Run,
    write: Write,
    counted: Sequence[RunEvent] = (),
    but: Container[str] = (),
) -> None:
    """Every event of the run is still among its new ones. This leaves them there.

    The history `counted` is on the meters already, from before the run was purged, `but` for some
    meters that went with it.
    """
    run.new_events = events = Tracked.new(run).save(write)
    spent, spent_before = (_Spending(run.definition, each).by for each in (events, counted))
    for stop in write.rows.get("stopped_runs", ()):
        stop["allowed"] = None  # That limit was of another time, so no top-up has overtaken it.
    for change in write.rows.get("draws", ()):
        change["is_strict"] = False  # It has been spent, whether or not it fits.
        meter = change["meter"]
        change["spent"] -= spent(_in_past_periods(database, meter, events), meter)
        if counted and meter not in but:
            lapsed = spent_before(_in_past_periods(database, meter, counted), meter)
            change["spent"] -= spent_before(len(counted), meter) - lapsed


class _Spending:
    def __init__(self, definition: Definition, events: Sequence[RunEvent]) -> None:
        self._shares = cache(
            lambda version: meter_readings.shares(
                replay.folded(events[:version], lambda _: definition)
            )
        )

    def by(self, version: int, meter: str) -> int:
        return self._shares(version).get(meter, Amounts()).spent if version else 0


def _in_past_periods(database: Database, meter: str, events: Sequence[RunEvent]) -> int:
    if meters.kind_and_owner(meter)[0] != meters.SHARED:
        return 0
    reading, per, zone = meter_table.read(database, meter)
    if not (per and zone and reading.frees_at):
        return 0
    return bisect_left(
        events, reading.frees_at, key=lambda event: periods.period_end(per, zone, event.timestamp)
    )
