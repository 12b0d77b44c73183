"""A stack of budgets that clients race to top up, and whose period ends during the campaign."""

import math
import os
import struct
import tempfile
import time
import zoneinfo
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta
from pathlib import Path

from reins import Reins, WorkflowStatus
from reins.application.reins import runtime_of
from reins.infrastructure.event_log import mapper
from support.sql import execute

ORGANISATION, USER = STACK = ["organisation", "user:1"]
LIMITS = {ORGANISATION: 12, USER: 10}
TOP_UPS = {ORGANISATION: 4, USER: 3}
"""For each run. It would like to spend about 6."""

_WARN_AT = 0.5
_HOUR = timedelta(hours=1)
_FIRST_PERIOD_SECONDS = 6
_EVENTS = """
SELECT CAST(originator_id AS text), originator_version, topic, state FROM reins_events
WHERE substr(topic, 7) IN ('BudgetToppedUp', 'BudgetWarned', 'BudgetExceeded')
ORDER BY notification_id
"""


@contextmanager
def own_time_zones() -> Iterator[None]:
    """Every process that is started from now on also looks for time zones in a folder of ours."""
    with tempfile.TemporaryDirectory() as folder:
        os.environ["PYTHONTZPATH"] = os.pathsep.join([folder, *zoneinfo.TZPATH])
        zoneinfo.reset_tzpath()
        yield


def set_up(app: Reins) -> None:
    app.set_shared_budget(ORGANISATION, LIMITS[ORGANISATION], warn_at=_WARN_AT)
    zone = _zone_whose_hour_ends_in(_FIRST_PERIOD_SECONDS)
    app.set_budget_template("user:*", LIMITS[USER], "hour", zone, _WARN_AT)


def _zone_whose_hour_ends_in(seconds: int) -> str:
    offset = -(int(time.time()) + seconds) % 3600
    header = b"TZif" + bytes(16) + struct.pack(">6l", 0, 0, 0, 0, 1, 4)
    zone = Path(zoneinfo.TZPATH[0], f"Chaos{offset}")
    zone.write_bytes(header + struct.pack(">lbb", offset, 0, 0) + b"CHA\0")
    return zone.name


def is_top_up_under_way(url: str) -> bool:
    return bool(execute(url, "SELECT 1 FROM reins_work WHERE substr(slot, 1, 7) = 'top-up:'"))


class Audit:
    def __init__(self, app: Reins, runs: list[WorkflowStatus]) -> None:
        self._app, self._runs = app, runs
        self._events = [
            mapper.to_event(*row) for row in runtime_of(app).database.query(_EVENTS, {})
        ]
        self._top_ups = [event for event in self._events if event.type == "BudgetToppedUp"]
        self._whole, self._hourly = map(app.shared_budget, STACK)
        self._charges = [*app.charges(shared_budget=USER)]
        ends_at = self._hourly.period_ends_at
        began = min((charge.at for charge in self._charges), default=ends_at - _HOUR)
        self._periods = math.ceil((ends_at - began) / _HOUR)
        self._first_ends_at = ends_at - (self._periods - 1) * _HOUR

    def passed_limits(self) -> Iterator[str]:
        whole, charged = self._whole, sum(run.budget["cost_units"] for run in self._runs)
        limit = LIMITS[ORGANISATION] + self._added(ORGANISATION)
        if not charged == whole.cost_units <= whole.max_cost_units == limit or whole.in_flight:
            yield f"runs were charged {charged} under {whole}, whose limit should be {limit}"
        charged = sum(each.cost_units for each in self._charges if each.at < self._first_ends_at)
        limit = LIMITS[USER] + self._added(USER, until=self._first_ends_at)
        if charged > limit or self._hourly.in_flight:
            yield f"{self._hourly} was charged {charged} in its first period, which allowed {limit}"

    def wrong_warnings(self) -> Iterator[str]:
        warnings = Counter((e.owner, e.allowed) for e in self._events if e.type == "BudgetWarned")
        for (name, allowed), count in warnings.items():
            if count > (self._periods if name == USER else 1):
                yield f"{name} warned {count} times of the limit {allowed}"
        is_due = self._whole.cost_units >= _WARN_AT * self._whole.max_cost_units
        if is_due and all(name != ORGANISATION for name, _ in warnings):
            yield f"{self._whole} never warned"

    def wrong_top_ups(self, sold: list[list]) -> Iterator[str]:
        """`sold` has the name and the key of each top-up that a client was told was made."""
        recorded = Counter((event.name, event.idempotency_key) for event in self._top_ups)
        for name, key in {*map(tuple, sold)}:
            if recorded[name, key] != 1:
                yield f"the top-up {key} of {name} was recorded {recorded[name, key]} times"
        stopped_since = set()
        for event in self._events:
            if event.type == "BudgetExceeded":
                stopped_since.add(event.originator_id)
            elif event.type == "BudgetToppedUp" and event.name == ORGANISATION:
                stopped_since.clear()
        for run in self._runs:
            if run.failure and run.id not in stopped_since:
                yield f"{run.id} stayed stopped after a top-up"

    def _added(self, name: str, until: datetime | None = None) -> int:
        own = (event for event in self._top_ups if event.name == name)
        return sum(event.cost_units for event in own if not until or event.timestamp < until)
