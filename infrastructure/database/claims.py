"""What a worker asks of the queue of due work, and is told. Each store has a `work.sql` for it."""

from collections.abc import Sequence
from typing import NamedTuple

from .writes import Row, Stored

MOST_WAKES = 16
"""A claim takes half from the waitlists that came due first, and half from those that came last."""


class Wanted(NamedTuple):
    lanes: Sequence[str]
    slots: int
    chores: int
    crew: str
    """The same for workers that can run the same work. They share their place among the seats."""
    worker: str
    is_quiet: bool = False
    """The last claim found one task at most, and left none. A store may expect the same."""
    releases: Sequence[Row] = ()
    """From `parked` to `lane`: a `number` of a `meter`'s rows, with amounts from `low` to `high`.
    A `seat` or a `since`, unless it is null, replaces theirs."""
    looks: Sequence[Row] = ()
    """For each `meter` that this worker took: when it is next `due_at`, and the `priority` and
    `seat` of its front. With no priority, nothing waits. It stays due if it was woken meanwhile."""


class Taken(NamedTuple):
    stream_id: str
    slot: str
    slots: int
    """How many handlers it may start. A chore is given none."""
    priority: int
    seat: int
    wants_more: bool


class WaitingLane(NamedTuple):
    """A lane's part in a waitlist. `rows` and `amount` count what has been released to it."""

    meter: str
    lane: str
    priority: int
    seat: int
    least: int
    most: int
    rows: int
    amount: int


class NextMail(NamedTuple):
    """The oldest signal in a session's mailbox, as it was when its run had that version."""

    run_id: str
    version: int
    number: int
    body: bytes
    is_last: bool


class Claim(NamedTuple):
    taken: Sequence[Taken]
    ready_lanes: Sequence[tuple[str, int, int]]
    """Each with the priority and the seat of its front."""
    paused_queues: Sequence[str]
    next_due_at: float | None
    woken: Sequence[str] = ()
    """The meters that this worker is to look at."""
    waiting: Sequence[WaitingLane] = ()
    contested: Sequence[tuple[str, int, int]] = ()
    """The groups' meters on which work waits, each with its front."""
    is_looking: bool = False
    """Some worker is looking at a meter, so more work may be ready in a moment."""
    firsts: Sequence[Stored] = ()
    """To save a round trip, a store may add the events of taken streams that have only one."""
    mail: Sequence[NextMail] = ()
    """To save two, it may add this for the runs that were taken for their mail."""
