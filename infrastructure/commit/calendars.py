"""When the periods of shared budgets end, for the commit that begins a budget's next one.

The databases cannot work that out, and they object to a draw on a meter whose period is over. So
that thousands of daily budgets do not each cost a second try, a batch brings the ends of the
periods that recent objections were about.
"""

from collections.abc import Collection
from datetime import UTC, datetime

from ...domain.budgets import periods
from ..database.base import Database
from ..database.writes import Row
from ..projections import meter_table

_MOST_KEPT = 8


class Calendars:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._kept: list[Row] = []

    def recent(self, now: float) -> list[Row]:
        return [row for row in self._kept if row["since"] <= now < row["period_ends_at"]]

    def of(self, lapsed: Collection[str], now: float) -> list[Row]:
        """Those of these meters, and then the recent ones."""
        found = meter_table.read_many(self._database, lapsed, now).values()
        wanted = [(meter.per, meter.timezone) for meter in found]
        wanted += [(row["per"], row["timezone"]) for row in self._kept]
        rows = [_row(per, zone, now) for per, zone in dict.fromkeys(wanted) if per and zone]
        self._kept = rows[:_MOST_KEPT]
        return rows


def _row(per: str, timezone: str, now: float) -> Row:
    ends_at = periods.period_end(per, timezone, datetime.fromtimestamp(now, UTC))
    return {"per": per, "timezone": timezone, "since": now, "period_ends_at": ends_at.timestamp()}
