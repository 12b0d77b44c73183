"""Service in turn. Each tenant has a seat in each queue, and claims go round the seats.

A seat is a hash. So giving one out takes no lock and no row, and however new tenants are named,
they cannot keep landing just ahead of the claims and so keep those behind them waiting.
"""

from collections.abc import Iterable
from functools import lru_cache
from hashlib import blake2b
from typing import NamedTuple

from ..definitions.routing import Routing

NO_TENANT = 0
CROWD = 1
"""The one seat of all the work that budgets let go at once: at midnight, or after a top-up."""
SEVERAL = -1
OWN = 2**52
"""For the front at a limit that is one tenant's own. It sorts after every real seat."""


def seat_of(routing: Routing) -> int:
    return _hashed(routing.queue, routing.tenant) if routing.tenant else NO_TENANT


@lru_cache(maxsize=4096)
def _hashed(queue: str, tenant: str) -> int:
    digest = blake2b(f"{queue}\0{tenant}".encode(), digest_size=6).digest()
    return CROWD + 1 + int.from_bytes(digest)


class Front(NamedTuple):
    """The most urgent of some waiting work: its priority, and whose it is."""

    priority: int
    seat: int

    def goes_before(self, routing: Routing) -> bool:
        """Whether a run should give up a slot that it has, for this work."""
        if self.priority != routing.priority:
            return self.priority > routing.priority
        return self.seat != OWN and self.seat != seat_of(routing)


def foremost(fronts: Iterable[Front]) -> Front | None:
    found = None
    for front in fronts:
        if found is None or front.priority > found.priority:
            found = front
        elif front.priority == found.priority and front.seat != found.seat:
            found = Front(front.priority, SEVERAL)
    return found
