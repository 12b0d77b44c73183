"""Warning, once for each period and limit, that a shared budget is running out."""

from collections.abc import Callable
from datetime import datetime
from typing import NamedTuple

from ..budgets import meters
from ..budgets.meters import Reading
from ..events.budgets import BudgetWarned, WarningIssued
from ..run.aggregate import Run
from ..run.meter_readings import MeterReadings
from ..values import ids
from .settings import Setting

_ANY = 2**62


class Premise(NamedTuple):
    """How a meter must stand before this charge is committed, for its verdict to hold."""

    meter: str
    ceiling: int | None
    period_ends_at: datetime | None
    least_spent: int = -_ANY
    most_spent: int = _ANY


class Watch:
    """Judges the charges of one decision about a run. It must be made before that decision."""

    def __init__(self, run: Run, readings: MeterReadings, is_issued: Callable[[str], bool]) -> None:
        self.premises: list[Premise] = []
        self.issued: list[Setting] = []
        self._run = run
        self._readings = readings
        self._is_issued = is_issued
        self._first = self._latest = readings.include(run)
        self._cost_units = run.progress.budget.cost_units

    def look(self) -> None:
        """Call this after whatever may have charged the run, so that a warning comes next."""
        run, readings = self._run, self._readings
        earlier_cost, self._cost_units = self._cost_units, run.progress.budget.cost_units
        if earlier_cost == self._cost_units:
            return
        watched = [name for name in run.cost_meters if readings[name].warn_at]
        if watched:
            earlier, self._latest = self._latest, readings.follow(run)
            for name in watched:
                if (spent := self._latest[name].spent) > earlier[name].spent:
                    reading, charged = readings[name], spent - self._first[name].spent
                    least, most = self._judge(name, reading)
                    terms = name, reading.ceiling, reading.frees_at
                    self.premises.append(Premise(*terms, least - charged, most - charged))

    def _judge(self, meter: str, reading: Reading) -> tuple[int, int]:
        """Returns the least and the most that may be spent for the verdict to be the same."""
        used = reading.amounts.spent
        if used < reading.warns_from:
            return -_ANY, reading.warns_from - 1
        if not reading.is_warned:
            _, name = meters.kind_and_owner(meter)
            allowed, ends_at = reading.ceiling, reading.frees_at
            stream_id = ids.stream_id("warning", f"{allowed} {ends_at} {name}")
            if self._is_issued(stream_id):
                return -_ANY, _ANY
            self._run.record(BudgetWarned, owner=name, allowed=allowed, used=used)
            self.issued.append(stream := Setting(stream_id, None, self._run.now))
            stream.record(WarningIssued, name=name, allowed=allowed, period_ends_at=ends_at)
            reading.is_warned = True
        # If the warning's own write is refused, a later one of its batch may be the first.
        return used, used
