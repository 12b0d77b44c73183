"""The ticks of a schedule."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta, tzinfo

from cronsim import CronSim, CronSimError

from .. import arguments
from ..errors import ArgumentError

_FIELDS_WITH_SECONDS = 6
_MACROS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * SUN",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}


def next_tick(cron: str, timezone: str, after: datetime) -> datetime:
    """As in Debian's cron, a daily tick comes once on the days when the clocks change."""
    try:
        for tick in _ticks(_MACROS.get(cron, cron), after, arguments.time_zone(timezone)):
            # In the hour that comes twice, the library can give the earlier of the two.
            if tick > after:
                return tick
    except CronSimError as error:
        raise ArgumentError(f"{cron!r} is not a cron expression: {error}.") from None
    raise ArgumentError(f"The cron expression {cron!r} never comes due.")


def _ticks(cron: str, after: datetime, zone: tzinfo) -> Iterator[datetime]:
    """The library follows Debian only for five fields, so it is asked for the seconds apart."""
    fields = cron.split()
    seconds = fields.pop(0) if len(fields) == _FIELDS_WITH_SECONDS else "0"
    offsets = sorted(CronSim(f"{seconds} * * * * *", after).seconds)
    for minute in CronSim(" ".join(fields), (after - timedelta(minutes=1)).astimezone(zone)):
        for offset in offsets:
            yield minute.astimezone(UTC) + timedelta(seconds=offset)
