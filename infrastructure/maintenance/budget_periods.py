"""Which of a shared budget's spending still counts, given every setting that it has had."""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime
from functools import cache

from ...domain.budgets import meters, periods, templates
from ...domain.commands.settings import TEMPLATES_STREAM
from ...domain.events.budgets import BudgetTemplateSet
from ...domain.events.settings import SharedBudgetSet
from ...domain.values import ids
from ..database.writes import Row
from ..event_log.reader import LogReader

_SLOWEST_COMMIT_SECONDS = 60

Setting = SharedBudgetSet | BudgetTemplateSet


class Templates:
    """Every setting that any template has had."""

    def __init__(self, events: Sequence[BudgetTemplateSet], now: float) -> None:
        self._now = now
        self._by_prefix = defaultdict[str, list[BudgetTemplateSet]](list)
        for event in events:
            self._by_prefix[event.prefix].append(event)
        self._lengths = sorted({len(prefix) for prefix in self._by_prefix})
        self._row = cache(self._row_under)

    def row(self, name: str) -> Row | None:
        """For a name that was never set itself. Thousands of those are alike."""
        prefixes = self._prefixes(name)
        return self._row(prefixes) if prefixes else None

    def followed_before(self, first: SharedBudgetSet) -> list[Setting]:
        followed = self.followed_by(first.name)
        return [event for event in followed if event.timestamp < first.timestamp]

    def followed_by(self, name: str) -> list[Setting]:
        return [*self._followed(self._prefixes(name))]

    def _prefixes(self, name: str) -> tuple[str, ...]:
        starts = (name[:length] for length in self._lengths if length <= len(name))
        return tuple(start for start in starts if start in self._by_prefix)

    def _followed(self, prefixes: tuple[str, ...]) -> list[BudgetTemplateSet]:
        """Once a longer prefix has been set, the shorter ones no longer bear on the name."""
        events = [event for prefix in prefixes for event in self._by_prefix[prefix]]
        followed: list[BudgetTemplateSet] = []
        for event in sorted(events, key=lambda event: event.version):
            if not followed or len(event.prefix) >= len(followed[-1].prefix):
                followed.append(event)
        return followed

    def _row_under(self, prefixes: tuple[str, ...]) -> Row:
        latest = (followed := self._followed(prefixes))[-1]
        return window(followed, self._now) | {
            "ceiling": latest.max_cost_units,
            "per": latest.per,
            "timezone": latest.timezone,
            "warn_at": latest.warn_at,
            "template": templates.meter(latest.prefix),
        }


def window(settings: Sequence[Setting], now: float) -> Row:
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


def has_closed(log: LogReader, name: str, spent_at: float, now: float) -> bool:
    """Whether what was spent at that time has left the budget's meter, under whatever periods."""
    known = Templates(log.stream(TEMPLATES_STREAM, BudgetTemplateSet), now)
    own = log.stream(ids.stream_id(meters.SHARED, name), SharedBudgetSet)
    if not (settings := known.followed_before(own[0]) + own if own else known.followed_by(name)):
        return False
    first, bounds = settings[0], window(settings, now)
    if bounds["may_count_from"]:
        return bool(spent_at < bounds["counts_from"])
    # No period has ended yet, but an imported run may have spent in one before the first.
    return bool(first.per) and _period_end(first, spent_at) <= first.timestamp.timestamp()


def _period_start(setting: Setting, since: float, at: float) -> int:
    seconds = range(math.floor(since), math.floor(at) + 1)
    return seconds[bisect_right(seconds, at, key=lambda second: _period_end(setting, second))]


def _period_end(setting: Setting, at: float) -> float:
    moment = datetime.fromtimestamp(at, UTC)
    return periods.period_end(setting.per or "", setting.timezone, moment).timestamp()
