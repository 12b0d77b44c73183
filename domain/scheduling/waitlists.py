"""Work that waits for room on a meter is parked. A look at the meter releases as much as fits."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from ..budgets import meters
from ..budgets.meters import Gate, Reading
from ..run.aggregate import Run
from .seats import OWN, Front


class Parked(NamedTuple):
    """The work of one lane that waits for one meter. Its gates differ only in their amounts."""

    gate: Gate
    least: int
    most: int
    front: Front


class Released(NamedTuple):
    """What was released to that lane earlier, and has yet to be claimed."""

    rows: int
    amount: int
    front: Front


class Release(NamedTuple):
    """So many rows, of those whose amounts are in this range."""

    number: int
    low: int
    high: int


def release(
    parked: Parked, earlier: Released | None, reading: Reading, most_rows: int
) -> Release | None:
    """Each row that leaves wakes the meter again, so to release too little only costs a look."""
    gate = parked.gate
    room = replace(gate, amount=1).room(reading)
    if earlier and earlier.front.priority >= parked.front.priority:
        room, most_rows = room - earlier.amount, most_rows - earlier.rows
    if most_rows <= 0:
        return None
    if replace(gate, amount=parked.most).is_hopeless(reading):  # It goes, so that its run can fail.
        return Release(most_rows, (reading.ceiling or 0) - reading.amounts.spent + 1, parked.most)
    if room < max(parked.least, 1):
        has_free_work = not parked.least and replace(gate, amount=0).room(reading)
        return Release(most_rows, 0, 0) if has_free_work else None
    most = min(parked.most, room)
    return Release(min(room // max(most, 1), most_rows), parked.least, most)


@dataclass(slots=True)
class Rivals:
    """The limits at which other tenants or higher priorities wait. A run must queue with them."""

    meters: list[str]
    has_been_called: bool
    """It has queued, and was released. That lets one of its tasks in."""

    @classmethod
    def of(cls, run: Run, fronts: Mapping[str, Front], *, has_been_called: bool) -> "Rivals | None":
        if not (fronts and run.is_metered):
            return None
        routing = run.progress.origin.routing
        names = [name for name, front in fronts.items() if front.goes_before(routing)]
        return cls(names, has_been_called)

    def in_the_way(self, waited_at: Gate | None) -> list[str]:
        """A turn at the tenant's own limit is no turn at those that tenants share."""
        if not (self.has_been_called and waited_at):
            return self.meters
        is_shared = meters.is_of_a_group(waited_at.meter)
        self.has_been_called = not (is_shared or waited_at.meter in self.meters)
        return [] if is_shared else [name for name in self.meters if name != waited_at.meter]


def contesting_seat(meter: str, front: Front) -> int | None:
    """Only at a limit whose room a running run could keep for itself."""
    if meters.is_of_a_group(meter):
        return front.seat
    return OWN if meters.kind_and_owner(meter)[0] == meters.TENANT_CONCURRENCY else None
