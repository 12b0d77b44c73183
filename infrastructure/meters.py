"""Reading the meters."""

from datetime import UTC, datetime
from typing import NamedTuple

from ..domain import calendar
from ..domain.meters import Amounts, Reading
from .database import Database


class Meter(NamedTuple):
    reading: Reading
    per: str | None
    timezone: str | None


def read(database: Database, name: str, now: float | None = None) -> Meter:
    now = now or database.clock.seconds()
    ((ceiling, spent, reserved, held, per, timezone, ends_at, permits, frees_at),) = database.fetch(
        "meter", name=name, now=now
    )
    if per and ends_at <= now:  # The next commit that draws on it will begin the new period.
        spent = 0
        ends_at = calendar.period_end(per, timezone, datetime.fromtimestamp(now, UTC)).timestamp()
    frees_at = ends_at or frees_at
    amounts = Amounts(spent or 0, reserved or 0, (held or 0) + permits)
    reading = Reading(amounts, ceiling, frees_at and datetime.fromtimestamp(frees_at, UTC))
    return Meter(reading, per, timezone)


def owners(database: Database, kind: str) -> list[str]:
    rows = database.fetch("meter_names", low=f"{kind}:", high=f"{kind};")
    return [name.partition(":")[2] for (name,) in rows]
