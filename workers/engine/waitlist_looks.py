"""Looking at the meters that a claim found woken, to tell the next claim what to release."""

from collections import defaultdict
from collections.abc import Iterator

from ...domain.budgets import meters
from ...domain.budgets.meters import Reading
from ...domain.run.meter_readings import MeterReadings
from ...domain.scheduling import seats, waitlists
from ...domain.scheduling.seats import Front
from ...infrastructure.database.claims import MOST_WAKES, Claim, WaitingLane
from ...infrastructure.database.writes import Row
from ...infrastructure.projections import lanes

_MOST_RELEASED = 64


def look(claim: Claim, readings: MeterReadings, now: float) -> tuple[list[Row], list[Row]]:
    """The releases and the looks of `Wanted`. The readings must be later than the claim."""
    by_meter = defaultdict(list)
    for waiting in claim.waiting:
        by_meter[waiting.meter].append(waiting)
    readings.expect({each.meter for each in claim.waiting if lanes.is_parked(each.lane)})
    most_rows = _MOST_RELEASED // len(claim.woken)
    is_crowd = len(claim.woken) == MOST_WAKES
    releases, looks = list[Row](), list[Row]()
    for meter in claim.woken:
        due_at, waiting_lanes = None, by_meter[meter]
        if any(lanes.is_parked(each.lane) for each in waiting_lanes):
            reading = readings[meter]
            due_at = reading.frees_at and reading.frees_at.timestamp()
            # What waited for a new period has no claim to go before what was ready all along.
            has_period = due_at and meters.kind_and_owner(meter)[0] == meters.SHARED
            seat = seats.CROWD if has_period and is_crowd else None
            place = {"meter": meter, "seat": seat, "since": now if has_period else None}
            releases += [place | row for row in _releases(waiting_lanes, reading, most_rows)]
        front = seats.foremost(Front(each.priority, each.seat) for each in waiting_lanes)
        priority, seat = front and front.priority, front and waitlists.contesting_seat(meter, front)
        looks.append({"meter": meter, "due_at": due_at, "priority": priority, "seat": seat})
    return releases, looks


def _releases(waiting_lanes: list[WaitingLane], reading: Reading, most_rows: int) -> Iterator[Row]:
    """Each lane is offered all the room, since any of them may be paused or have no worker."""
    released = {
        each.lane: waitlists.Released(each.rows, each.amount, Front(each.priority, each.seat))
        for each in waiting_lanes
        if each.rows
    }
    for each in waiting_lanes:
        if gate := (lane := lanes.from_text(each.lane)).gate:
            parked = waitlists.Parked(gate, each.least, each.most, Front(each.priority, each.seat))
            ready = lanes.to_text(lane._replace(gate=None))
            if release := waitlists.release(parked, released.get(ready), reading, most_rows):
                yield {"parked": each.lane, "lane": ready} | release._asdict()
