"""Which of a shared budget's spending still counts, given every setting that it has had."""

import math
from bisect import bisect_right
from collections.abc import Sequence
from datetime import UTC, datetime

from ...domain.budgets import periods
from ...domain.events.settings import SharedBudgetSet
from ..database.writes import Row

_SLOWEST_COMMIT_SECONDS = 60


def window(settings: Sequence[SharedBudgetSet], now: float) -> Row:
    """A meter goes by the time of a commit and the log by that of an event, hence two bounds.

    What was spent from `counts_from` on is on the meter. From `may_count_from` on, it may be.
    """
    until, latest = now, settings[-1]
    row = {"period_ends_at": latest.per and _period_end(latest, now)}
    for setting in reversed(settings):
        since = setting.timestamp.timestamp()
        if setting.per and _period_end(setting, since) <= until:
            began = _period_start(setting, since, until)
            return row | {"counts_from": began, "may_count_from": began - _SLOWEST_COMMIT_SECONDS}
        until = since
    # An imported run may have spent in periods before the first.
    has_periods = any(setting.per for setting in settings)
    return row | {"counts_from": until // 60 * 60 if has_periods else 0, "may_count_from": 0}


def _period_start(setting: SharedBudgetSet, since: float, at: float) -> int:
    seconds = range(math.floor(since), math.floor(at) + 1)
    return seconds[bisect_right(seconds, at, key=lambda second: _period_end(setting, second))]


def _period_end(setting: SharedBudgetSet, at: float) -> float:
    moment = datetime.fromtimestamp(at, UTC)
    return periods.period_end(setting.per or "", setting.timezone, moment).timestamp()
