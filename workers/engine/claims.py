"""Taking due work from the queue: when to look, and in which lanes."""

import time
from functools import lru_cache
from hashlib import blake2b

from ...domain.definitions.routing import Routing
from ...domain.run.meter_readings import MeterReadings
from ...domain.scheduling import seats
from ...domain.scheduling.due_work import Capabilities
from ...domain.scheduling.seats import Front
from ...infrastructure.database.base import Database
from ...infrastructure.database.claims import Claim, Wanted
from ...infrastructure.projections import lanes
from . import waitlist_looks
from .settings import Settings
from .slots import IsolatedTasks

POLL_SECONDS = 1.0
"""How late work can be noticed when a wake-up is lost."""

_CROWDED_PAUSE_SECONDS = 0.02
_ISOLATION_PAUSE_SECONDS = 0.1
_SECOND_LOOK_SECONDS = 0.005
_MOST_CHORES_IN_HAND = 64
_LANES_REMEMBERED = 32


class Claims:
    def __init__(self, database: Database, settings: Settings) -> None:
        self._database = database
        self._settings = settings
        self.paused_queues: set[str] = set()
        self.has_backlog = False
        """Whether tasks that this worker could run were left waiting."""
        self.is_drained = False
        """Whether nothing at all was left that this worker could take."""
        self.contested: dict[str, Front] = {}
        """The groups' meters on which work is parked."""
        self.looks = 0
        self.is_hinted = True
        self._front: Front | None = None
        self._lanes: dict[str, None] = {}
        self._with_wakes: Claim | None = None
        self._is_quiet = False
        self._had_commands_at = float("-inf")
        self._looked_at = self._look_again_at = 0.0

    def due_at(self, free: int, *, is_busy: bool) -> float:
        """A busy worker lets slots pile up, so that one round trip fills several."""
        due_at = 0.0 if self.is_hinted or (self.has_backlog and free) else self._look_again_at
        if not free or (is_busy and free < self._settings.concurrency / 4):
            return max(due_at, self._looked_at + _CROWDED_PAUSE_SECONDS)
        return due_at

    def has_rival(self, routing: Routing) -> bool:
        """Whether the backlog has work of another tenant's, or of a higher priority."""
        return self._front is not None and self._front.goes_before(routing)

    def take(
        self,
        free: int,
        chores_in_hand: int,
        capabilities: Capabilities,
        claimable: Capabilities,
        readings: MeterReadings,
        isolated: IsolatedTasks,
    ) -> Claim:
        """Chores run no handler, so they are taken even with no slot free.

        `claimable` lacks the handlers that there is no memory for. Their work is still a rival.
        """
        self.is_hinted, self._looked_at = False, time.monotonic()
        now = self._database.clock.seconds()
        wanted = Wanted(
            [text for text in self._lanes if free and self._may_take(text, claimable, isolated)],
            free,
            max(_MOST_CHORES_IN_HAND - chores_in_hand, 0),
            _crew(claimable),
            self._settings.id,
            self._is_quiet,
            *(waitlist_looks.look(self._with_wakes, readings, now) if self._with_wakes else ()),
        )
        claim = self._database.claim(wanted, now, now + self._settings.lease_seconds)
        self._with_wakes = claim if claim.woken else None
        self.paused_queues = set(claim.paused_queues)
        self.contested = {meter: Front(level, seat) for meter, level, seat in claim.contested}
        self._is_quiet = len(claim.taken) <= 1 and not (claim.ready_lanes or claim.woken)

        # Of users' transactions that commit together, only the first notifies: see `inbox.sql`.
        if any(each.slot.startswith(lanes.INBOX) for each in claim.taken):
            self._had_commands_at = self._looked_at
        pause = min(self._looked_at - self._had_commands_at + _SECOND_LOOK_SECONDS, POLL_SECONDS)
        if claim.next_due_at is not None:
            pause = min(pause, claim.next_due_at - now)
        if claim.is_looking:
            pause = min(pause, 0 if claim.woken else _CROWDED_PAUSE_SECONDS)
        ready, too_large = dict[str, Front](), list[Front]()
        for text, priority, seat in claim.ready_lanes:
            if not text:
                pause = 0
            elif self._may_take(text, claimable, isolated):
                ready[text] = Front(priority, seat)
            elif self._may_take(text, capabilities, isolated):
                too_large.append(Front(priority, seat))
            elif not isolated.has_room(lanes.from_text(text).isolation):
                pause = min(pause, _ISOLATION_PAUSE_SECONDS)
        unsated = [Front(each.priority, each.seat) for each in claim.taken if each.wants_more]
        self._front = seats.foremost([*ready.values(), *unsated, *too_large])
        # Asking for the usual lanes up front saves a round trip when work arrives.
        self._lanes = dict.fromkeys([*ready, *[*self._lanes][:_LANES_REMEMBERED]])
        self.has_backlog = bool(ready)
        self._look_again_at = self._looked_at + pause
        self.is_drained = pause > 0 and not (ready or claim.is_looking)
        self.looks += 1
        return claim

    def _may_take(self, text: str, capabilities: Capabilities, isolated: IsolatedTasks) -> bool:
        lane = lanes.from_text(text)
        is_open = lane.queue not in self.paused_queues
        return is_open and capabilities.can_take(lane) and isolated.has_room(lane.isolation)


@lru_cache(maxsize=16)
def _crew(capabilities: Capabilities) -> str:
    abilities = capabilities.handlers, capabilities.codes, capabilities.queues or ()
    return blake2b(repr([*map(sorted, abilities)]).encode(), digest_size=8).hexdigest()
