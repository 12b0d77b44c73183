"""Starting a run in the commit that dispatches it, when its worker is in the caller's process.

The caller's thread opens the first attempt in the worker's name, and claims what else is due. That
saves a notification, a claim and a commit. It happens only while the worker has nothing to do and
knows of no waiting work, so the run passes nobody in the queue.
"""

import threading
import time
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from ...application.runtime import Runtime
from ...domain.commands import attempts
from ...domain.commands.attempts import Ticket
from ...domain.definitions.routing import Routing
from ...domain.scheduling.due_work import Capabilities, Lane
from ...domain.scheduling.waitlists import Rivals
from ...infrastructure.commit.writer import LARGE_BYTES
from ...infrastructure.database import wakeups
from ...infrastructure.database.writes import Write
from ...infrastructure.event_log.run_repository import Tracked
from ...infrastructure.projections import meter_table, work_queue
from .agenda import Agenda
from .claims import Claims
from .open_attempts import OpenAttempts
from .run_cache import RunCache
from .settings import Settings
from .slots import Slots


class _Start(NamedTuple):
    tracked: Tracked
    tickets: list[Ticket]
    claimed: set[str]
    is_sure: bool
    """False if its commit may not have landed, or took so long that the lease may be gone."""


class EagerStarts:
    def __init__(
        self,
        runtime: Runtime,
        settings: Settings,
        cache: RunCache,
        slots: Slots,
        agenda: Agenda,
        claims: Claims,
        open_attempts: OpenAttempts,
    ) -> None:
        self._store = runtime.store
        self._lease_seconds = settings.lease_seconds
        self._cache, self._slots, self._agenda, self._claims = cache, slots, agenda, claims
        self._attempts = open_attempts
        self._turn = threading.Lock()
        self._started: deque[_Start] = deque()

    def start(
        self, capabilities: Capabilities, routing: Routing, make: Callable[[], Tracked]
    ) -> str | None:
        """Called on the caller's thread."""
        if not (self._is_ready_for(capabilities, routing) and self._turn.acquire(blocking=False)):
            return None
        # An engine that wakes after the second check will find the slot gone.
        self._slots.lent, start = 1, None
        try:
            if not self._is_ready_for(capabilities, routing):
                return None
            began, write = time.monotonic(), Write()
            start = self._open(capabilities, make(), write)
            if self._store.writer.commit(write):
                start = None
                return None
            start = start._replace(is_sure=time.monotonic() - began < self._lease_seconds / 2)
            return write.events[0].stream_id
        finally:
            if start and (start.tickets or start.claimed):
                self._started.append(start)
                self._agenda.send(None)
            else:
                self._give_back_the_slot()

    def take_on(self) -> None:
        """Called by the engine."""
        if not self._started:
            return
        tracked, tickets, claimed, is_sure = self._started.pop()
        cached = self._cache.take(tracked.run.id)
        if is_sure and cached.tracked is None and not (cached.is_busy or cached.claimed):
            cached.tracked, cached.is_stale = tracked, False
        cached.claimed |= claimed
        cached.share += len(claimed)
        cached.granted = len(claimed)
        opened = self._attempts.open(cached, tracked.run, tickets)
        self._give_back_the_slot()
        if is_sure:
            self._attempts.launch(opened)
        else:  # To read the run would not show that a standby has it. The next commit does.
            for attempt in opened:
                attempt.give_back()
        if claimed or cached.is_stale:
            self._agenda.add(cached)

    def _is_ready_for(self, capabilities: Capabilities, routing: Routing) -> bool:
        claims, queue = self._claims, routing.queue
        return (
            self._agenda.is_idle
            and self._slots.has_room_to_lend
            and not (claims.is_hinted or claims.has_backlog or queue in claims.paused_queues)
            and capabilities.can_take(Lane(queue))
        )

    def _open(self, capabilities: Capabilities, tracked: Tracked, write: Write) -> _Start:
        run, readings = tracked.run, meter_table.readings(self._store.database)
        readings.include(run)
        # A large one may have to wait for room. A tree's meters are made by this very commit.
        slots = int(run.progress.state.size < LARGE_BYTES and not run.progress.origin.trees)
        worker, handlers = capabilities.worker, capabilities.handlers
        rivals = Rivals.of(run, self._claims.contested, has_been_called=False)
        tickets = attempts.start(run, worker, handlers, slots, readings, rivals=rivals)
        tracked.save(write, lease_seconds=self._lease_seconds)
        claimed = {
            slot
            for slot, (lane, due_at) in tracked.stored.due_work.items()
            if lane.queue and not (due_at or lane.gate) and capabilities.can_take(lane)
        }
        work_queue.claim(write, claimed, run.now.timestamp() + self._lease_seconds)
        if not run.has_ended:
            self._store.database.wakeups.expect(wakeups.ENDED, run.id)
        return _Start(tracked, tickets, claimed, is_sure=False)

    def _give_back_the_slot(self) -> None:
        self._slots.lent = 0
        self._turn.release()
