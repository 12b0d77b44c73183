"""Taking due work from the queue: when to look, and in which lanes."""

import time
from functools import partial

from ...domain.run.meter_readings import MeterReadings
from ...domain.scheduling.crash_isolation import Isolation
from ...domain.scheduling.due_work import Capabilities
from ...infrastructure.database.base import Claim, Database
from ...infrastructure.projections import lanes
from .settings import Settings
from .slots import IsolatedTasks

POLL_SECONDS = 1.0
"""How late work can be noticed when a wake-up is lost."""

_CROWDED_PAUSE_SECONDS = 0.02
_ISOLATION_PAUSE_SECONDS = 0.1
_CHORES_PER_CLAIM = 256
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
        self.looks = 0
        self.is_hinted = True
        self._lanes: dict[str, None] = {}
        self._looked_at = self._look_again_at = 0.0

    def due_at(self, free: int, *, is_busy: bool) -> float:
        """A busy worker lets slots pile up, so that one round trip fills several."""
        due_at = 0.0 if self.is_hinted or (self.has_backlog and free) else self._look_again_at
        if not free or (is_busy and free < self._settings.concurrency / 4):
            return max(due_at, self._looked_at + _CROWDED_PAUSE_SECONDS)
        return due_at

    def take(
        self,
        free: int,
        capabilities: Capabilities,
        readings: MeterReadings,
        isolated: IsolatedTasks,
    ) -> Claim:
        """Chores run no handler, so they are taken even with no slot free."""
        self.is_hinted, self._looked_at = False, time.monotonic()
        now = self._database.clock.seconds()
        room_in = partial(self._room, capabilities, readings, isolated)
        rooms = {lane: room_in(lane) for lane in self._lanes} if free else {}
        wanted = {lane: min(room, free) for lane, room in rooms.items() if room}
        wanted[""] = _CHORES_PER_CLAIM
        claim = self._database.claim(wanted, free, now, now + self._settings.lease_seconds)
        self.paused_queues = set(claim.paused_queues)

        times = [now + POLL_SECONDS, claim.next_due_at or now + POLL_SECONDS]
        ready = []
        for text in filter(None, claim.ready_lanes):
            if room_in(text):
                ready.append(text)
            elif capabilities.can_take(lane := lanes.from_text(text)) and lane.gate:
                frees_at = readings[lane.gate.meter].frees_at
                times += [frees_at.timestamp()] if frees_at else []
            elif not isolated.has_room(lane.isolation):
                times.append(now + _ISOLATION_PAUSE_SECONDS)
        self._remember(ready)
        self.has_backlog = bool(ready)
        pause = 0 if "" in claim.ready_lanes else min(times) - now
        self._look_again_at, self.is_drained = self._looked_at + pause, pause > 0 and not ready
        self.looks += 1
        return claim

    def _room(
        self,
        capabilities: Capabilities,
        readings: MeterReadings,
        isolated: IsolatedTasks,
        text: str,
    ) -> int:
        lane = lanes.from_text(text)
        if not capabilities.can_take(lane) or lane.queue in self.paused_queues:
            return 0
        if not isolated.has_room(lane.isolation):
            return 0
        most = 1 if lane.isolation is Isolation.FULL else self._settings.concurrency
        if lane.gate is None or lane.gate.is_hopeless(reading := readings[lane.gate.meter]):
            return most  # Hopeless work is taken, so that its run can fail.
        return min(lane.gate.room(reading), most)

    def _remember(self, ready: list[str]) -> None:
        """Asking for the usual lanes up front saves a round trip when work arrives."""
        usual = [text for text in self._lanes if not lanes.from_text(text).gate]
        self._lanes = dict.fromkeys(ready + usual[:_LANES_REMEMBERED])
