"""A call of a handler, with the options that were resolved for it."""

import math
import zlib
from datetime import datetime

from ..budgets import meters
from ..budgets.meters import CAPACITY, CONCURRENCY, RATE, Gate, meter
from ..model import Frozen

_FIRST_BACKOFF_SECONDS = 1.0
_MAX_BACKOFF_SECONDS = 300.0
_MOST_ENDS_IN_A_WINDOW = 1000


class Call(Frozen):
    handler: str
    cost_units: int = 1
    max_attempts: int = 3
    backoff: tuple[float, ...] | None = None
    timeout: float | None = None
    concurrency_group: str | None = None
    concurrency_limit: int | None = None
    rate_limit: tuple[int, float] | None = None
    """So many starts within so many seconds."""
    tenant_concurrency_limit: int | None = None
    tenant_rate_limit: tuple[int, float] | None = None

    @property
    def is_grouped(self) -> bool:
        return bool(
            self.concurrency_group
            or self.concurrency_limit
            or self.rate_limit
            or self.tenant_concurrency_limit
            or self.tenant_rate_limit
        )

    def gates(self, tenant: str | None) -> list[Gate]:
        """What one attempt takes from its group. A handler with no group is a group by itself.

        The tenant's own come first, so that one at its limit takes no place in the others' line.
        """
        group, gates = self.concurrency_group or self.handler, []
        if limit := self.tenant_concurrency_limit:
            gates.append(Gate(meters.of_tenant(meters.TENANT_CONCURRENCY, group, tenant), 1, limit))
        if rate := self.tenant_rate_limit:
            gates.append(Gate(meters.of_tenant(meters.TENANT_RATE, group, tenant), 1, rate[0]))
        if self.concurrency_group and self.cost_units:
            gates.append(Gate(meter(CAPACITY, group), self.cost_units))
        if self.concurrency_group or self.concurrency_limit:
            gates.append(Gate(meter(CONCURRENCY, group), 1, self.concurrency_limit))
        if self.rate_limit:
            gates.append(Gate(meter(RATE, group), 1, self.rate_limit[0]))
        return gates

    def permits(self, tenant: str | None, started_at: datetime) -> dict[str, float]:
        """For each of its gates that limits a rate: until when this start counts."""
        group, ends = self.concurrency_group or self.handler, {}
        if rate := self.tenant_rate_limit:
            ends[meters.of_tenant(meters.TENANT_RATE, group, tenant)] = _end(started_at, *rate)
        if self.rate_limit:
            ends[meter(RATE, group)] = _end(started_at, *self.rate_limit)
        return ends

    def backoff_seconds(self, failures: int, key: str) -> float:
        """The wait after so many failed attempts. The key spreads the waits of different tasks."""
        if self.backoff is not None:
            return self.backoff[min(failures, len(self.backoff)) - 1]
        longest = min(_FIRST_BACKOFF_SECONDS * 2.0 ** min(failures - 1, 32), _MAX_BACKOFF_SECONDS)
        return longest * (0.5 + zlib.crc32(f"{key}/{failures}".encode()) / 2**33)


def _end(started_at: datetime, limit: int, seconds: float) -> float:
    """Each start sums the permits, by their ends. So under a high limit, many share a later end."""
    end, tick = started_at.timestamp() + seconds, max(seconds / _MOST_ENDS_IN_A_WINDOW, 1e-6)
    return end if limit <= _MOST_ENDS_IN_A_WINDOW else math.ceil(end / tick) * tick
