"""Wall-clock rules: the ticks of a schedule, and the periods of a shared budget."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from cronsim import CronSim, CronSimError

from . import arguments
from .errors import ArgumentError

_MACROS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * SUN",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}


def time_zone(name: object) -> ZoneInfo:
    key = name.key if isinstance(name, ZoneInfo) else "UTC" if name is UTC else name
    try:
        return ZoneInfo(arguments.name(key, "timezone"))
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise ArgumentError(
            f"timezone must be a name such as 'Europe/Paris', not {arguments.shown(name)}."
        ) from None


def next_tick(cron: str, timezone: str, after: datetime) -> datetime:
    """As in Debian's cron, a daily tick comes once on the days when the clocks change."""
    try:
        for tick in CronSim(_MACROS.get(cron, cron), after.astimezone(time_zone(timezone))):
            # In the hour that comes twice, the library can give the earlier of the two.
            if tick.astimezone(UTC) > after:
                return tick.astimezone(UTC)
    except CronSimError as error:
        raise ArgumentError(f"{cron!r} is not a cron expression: {error}.") from None
    raise ArgumentError(f"The cron expression {cron!r} never comes due.")


def period_end(per: str, timezone: str, now: datetime) -> datetime:
    hour = now.astimezone(time_zone(timezone)).replace(minute=0, second=0, microsecond=0)
    if per == "hour":
        return hour.astimezone(UTC) + timedelta(hours=1)
    day = hour.replace(hour=0, fold=0)
    if per == "day":
        return (day + timedelta(days=1)).astimezone(UTC)
    return (day.replace(day=1) + timedelta(days=32)).replace(day=1).astimezone(UTC)
