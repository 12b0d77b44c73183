"""The periods of a shared budget, which follow the wall clock of its time zone."""

from datetime import UTC, datetime, timedelta

from ..arguments import time_zone


def period_end(per: str, timezone: str, now: datetime) -> datetime:
    local = now.astimezone(time_zone(timezone))
    if per == "hour":  # A change of the clocks may have skipped this hour's start, or moved it.
        return local.replace(microsecond=0).astimezone(UTC) + timedelta(
            minutes=60 - local.minute, seconds=-local.second
        )
    day = _midnight(local)
    if per == "day":
        return (day + timedelta(days=1)).astimezone(UTC)
    return (day.replace(day=1) + timedelta(days=32)).replace(day=1).astimezone(UTC)


def period_start(per: str, timezone: str, now: datetime) -> datetime:
    if per == "hour":
        return period_end(per, timezone, period_end(per, timezone, now) - timedelta(minutes=61))
    day = _midnight(now.astimezone(time_zone(timezone)))
    return {"day": day, "month": day.replace(day=1)}[per].astimezone(UTC)


def _midnight(local: datetime) -> datetime:
    return local.replace(hour=0, minute=0, second=0, microsecond=0, fold=0)
