"""The ticks of a schedule."""

from datetime import UTC, datetime

from cronsim import CronSim, CronSimError

from .. import arguments
from ..errors import ArgumentError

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
        for tick in CronSim(
            _MACROS.get(cron, cron), after.astimezone(arguments.time_zone(timezone))
        ):
            # In the hour that comes twice, the library can give the earlier of the two.
            if tick.astimezone(UTC) > after:
                return tick.astimezone(UTC)
    except CronSimError as error:
        raise ArgumentError(f"{cron!r} is not a cron expression: {error}.") from None
    raise ArgumentError(f"The cron expression {cron!r} never comes due.")
