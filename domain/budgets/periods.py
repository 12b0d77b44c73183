"""The periods of a shared budget, which follow the wall clock of its time zone."""

from datetime import UTC, datetime, timedelta

from ..arguments import time_zone


def period_end(per: str, timezone: str, now: datetime) -> datetime:
    hour = now.astimezone(time_zone(timezone)).replace(minute=0, second=0, microsecond=0)
    if per == "hour":
        return hour.astimezone(UTC) + timedelta(hours=1)
    day = hour.replace(hour=0, fold=0)
    if per == "day":
        return (day + timedelta(days=1)).astimezone(UTC)
    return (day.replace(day=1) + timedelta(days=32)).replace(day=1).astimezone(UTC)


def period_start(per: str, timezone: str, now: datetime) -> datetime:
    hour = now.astimezone(time_zone(timezone)).replace(minute=0, second=0, microsecond=0)
    day = hour.replace(hour=0, fold=0)
    return {"hour": hour, "day": day, "month": day.replace(day=1)}[per].astimezone(UTC)
