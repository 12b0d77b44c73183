"""Storing a run whose events happened earlier: an import, or a fork."""

from bisect import bisect_left
from collections.abc import Sequence

from ...domain.budgets import meters, periods
from ...domain.definitions.definition import Definition
from ...domain.events import replay
from ...domain.run import meter_readings
from ...domain.run.aggregate import Run, RunEvent
from ..database.base import Database
from ..database.writes import Write
from ..event_log.run_repository import Tracked
from ..projections import meter_table


def save(database: Database, run: Run, write: Write) -> None:
    """Every event of the run is still among its new ones. This leaves them there."""
    run.new_events = events = Tracked.new(run).save(write)
    for change in write.rows.get("draws", ()):
        change["is_strict"] = False  # It has been spent, whether or not it fits.
        if meters.kind_and_owner(meter := change["meter"])[0] == meters.SHARED:
            change["spent"] -= _spent_in_past_periods(database, meter, run.definition, events)


def _spent_in_past_periods(
    database: Database, meter: str, definition: Definition, events: Sequence[RunEvent]
) -> int:
    reading, per, zone = meter_table.read(database, meter)
    if not (per and zone and reading.frees_at):
        return 0
    past = bisect_left(
        events, reading.frees_at, key=lambda event: periods.period_end(per, zone, event.timestamp)
    )
    if not past:
        return 0
    return meter_readings.shares(replay.folded(events[:past], lambda _: definition))[meter].spent
