"""Runs whose decision cannot be committed yet, and that must hold up no other meanwhile."""

import time
from collections import deque
from collections.abc import Iterator

from ..code.driver import Driver
from ..telemetry import logs
from .agenda import Agenda
from .blocked_calls import BlockedCall
from .decisions import Decision
from .run_cache import CachedRun

_PUT_OFF_SECONDS = 30.0

Outcome = Decision | BaseException | None
"""None if the run must be decided afresh."""


class Stragglers:
    def __init__(self, agenda: Agenda) -> None:
        self._agenda = agenda
        self._blocked: list[BlockedCall] = []
        self._ready: deque[tuple[CachedRun, Outcome]] = deque()
        self._put_off: deque[tuple[float, CachedRun, Outcome]] = deque()

    def wait_for(self, blocked: BlockedCall) -> None:
        self._blocked.append(blocked)
        if blocked.cached:
            self._leave_behind(blocked.cached)

    def put_off(self, cached: CachedRun, decision: Decision | None, error: Exception) -> None:
        logs.set_aside(cached.id, error)
        self._leave_behind(cached)
        self._put_off.append((time.monotonic() + _PUT_OFF_SECONDS, cached, decision))

    def hand_in(self, blocked: BlockedCall, outcome: Outcome) -> None:
        """Called by the thread that was blocked."""
        blocked.come_back()
        if blocked.cached:
            self._ready.append((blocked.cached, outcome))
            self._agenda.send(None)

    def look(self) -> None:
        """Called by the watchdog. The engine does not decide for a run that is busy."""
        self._blocked = [each for each in self._blocked if not each.is_back]
        # Calls that are blocked together may be taking turns at the interpreter, or at one lock.
        share = 1 / max(sum(not each.is_given_up for each in self._blocked), 1)
        for each in self._blocked:
            if (abort := each.look(share)) and (cached := each.cached):
                cached.abort, cached.driver = abort, Driver()
                self._ready.append((cached, None))
                self._agenda.send(None)

    def take_ready(self) -> Iterator[tuple[CachedRun, Outcome]]:
        while self._put_off and self._put_off[0][0] <= time.monotonic():
            self._ready.append(self._put_off.popleft()[1:])
        while self._ready:
            cached, outcome = self._ready.popleft()
            cached.is_busy = False
            yield cached, outcome

    def give_up(self) -> None:
        """The engine has stopped. A function that is still running stays with its thread."""
        for each in self._blocked:
            if each.give_up() and each.cached:
                each.cached.driver = Driver()

    def _leave_behind(self, cached: CachedRun) -> None:
        cached.is_busy = True
        self._agenda.remove(cached)
