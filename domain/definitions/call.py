"""A call of a handler, with the options that were resolved for it."""

import zlib

from ..budgets.meters import CAPACITY, CONCURRENCY, RATE, Gate, meter
from ..model import Frozen

_FIRST_BACKOFF_SECONDS = 1.0
_MAX_BACKOFF_SECONDS = 300.0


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

    @property
    def is_grouped(self) -> bool:
        return bool(self.concurrency_group or self.concurrency_limit or self.rate_limit)

    def gates(self) -> list[Gate]:
        """What one attempt takes from its group. A handler with no group is a group by itself."""
        group, gates = self.concurrency_group or self.handler, []
        if self.concurrency_group and self.cost_units:
            gates.append(Gate(meter(CAPACITY, group), self.cost_units))
        if self.concurrency_group or self.concurrency_limit:
            gates.append(Gate(meter(CONCURRENCY, group), 1, self.concurrency_limit))
        if self.rate_limit:
            gates.append(Gate(meter(RATE, group), 1, self.rate_limit[0]))
        return gates

    def backoff_seconds(self, failures: int, key: str) -> float:
        """The wait after so many failed attempts. The key spreads the waits of different tasks."""
        if self.backoff is not None:
            return self.backoff[min(failures, len(self.backoff)) - 1]
        longest = min(_FIRST_BACKOFF_SECONDS * 2.0 ** min(failures - 1, 32), _MAX_BACKOFF_SECONDS)
        return longest * (0.5 + zlib.crc32(f"{key}/{failures}".encode()) / 2**33)
