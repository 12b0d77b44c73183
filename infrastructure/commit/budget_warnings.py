"""Committing the verdicts on a run's charges: a warning, or the premise that none was due."""

from ...domain.commands.warnings import Premise, Watch
from ...domain.events.budgets import WarningIssued
from ...domain.run.aggregate import Run
from ...domain.run.meter_readings import MeterReadings
from ..database.writes import Write
from ..event_log import mapper
from ..event_log.reader import LogReader

_MOST_REMEMBERED = 50_000


def require(write: Write, premise: Premise) -> None:
    meter, ceiling, ends_at, least, most = premise
    write.rows["premises"].append(
        {
            "meter": meter,
            "ceiling": ceiling,
            "period_ends_at": ends_at and ends_at.timestamp(),
            "least": least,
            "most": most,
        }
    )
    write.claims.add(("premise", meter))


class Warnings:
    def __init__(self, log: LogReader) -> None:
        self._log = log
        self._issued: set[str] = set()

    def watch(self, run: Run, readings: MeterReadings) -> Watch | None:
        """None for a run that has no shared budget."""
        has_any = run.progress.origin.routing.charge_to
        return Watch(run, readings, self._is_issued) if has_any else None

    def save(self, watch: Watch, write: Write) -> None:
        """When the decision is complete, and before its run is saved."""
        watch.look()
        for premise in watch.premises:
            require(write, premise)
        for stream in watch.issued:
            assert stream.new_event
            write.expect(stream.id, 0)
            write.events.append(mapper.to_row(stream.new_event))

    def _is_issued(self, stream_id: str) -> bool:
        if stream_id in self._issued:
            return True
        if not self._log.latest(stream_id, WarningIssued):
            return False
        if len(self._issued) >= _MOST_REMEMBERED:
            self._issued.clear()
        self._issued.add(stream_id)
        return True
