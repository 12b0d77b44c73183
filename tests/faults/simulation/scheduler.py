"""Virtual time. What would be a thread is a fiber, which runs until it waits for something."""

import heapq
import itertools
from contextlib import suppress
from dataclasses import dataclass

from greenlet import getcurrent, greenlet

_MOST_CLOCK_READINGS = 500_000
_SECONDS_PER_READING = 1e-6


class Breach(AssertionError):
    """An invariant did not hold."""

    def __init__(self, invariant, evidence):
        super().__init__(f"{invariant}: {evidence}")
        self.invariant = invariant


class Crash(BaseException):
    """Unwinds a fiber of a dead process. Every wait raises it again, so no cleanup has effect."""


@dataclass(eq=False)
class Process:
    name: str
    is_dead: bool = False
    frozen_until: float = 0.0


class _Fiber(greenlet):
    process: Process
    turn = 0
    """Counts its waits, so that a timer from an earlier one wakes nothing."""


class Scheduler:
    def __init__(self):
        self.now = 0.0
        self._hub = getcurrent()
        self._timers = []
        self._order = itertools.count()
        self._fibers = {}
        self._readings = 0

    @property
    def current(self):
        return getcurrent()

    def run(self, main):
        """Until `main` returns, or any fiber raises."""
        first = self.spawn(main, Process("simulator"))
        try:
            while not first.dead:
                at, _, fiber, turn = heapq.heappop(self._timers)
                if turn != fiber.turn:
                    continue
                self.now, process = max(self.now, at), fiber.process
                if process.frozen_until > self.now and not process.is_dead:
                    self.wake(fiber, process.frozen_until - self.now)
                else:
                    fiber.turn += 1
                    fiber.switch()
        finally:
            self._unwind()

    def spawn(self, function, process=None, after=0.0):
        def live():
            with suppress(Crash):
                self.require_alive()
                function()
            del self._fibers[fiber]

        fiber = _Fiber(live, self._hub)
        fiber.process = process or self.current.process
        self._fibers[fiber] = None
        self.wake(fiber, after)
        return fiber

    def wake(self, fiber, after=0.0):
        heapq.heappush(self._timers, (self.now + after, next(self._order), fiber, fiber.turn))

    def sleep(self, seconds=None):
        """Until the time is up, or the fiber is woken."""
        self.require_alive()
        if seconds is not None:
            self.wake(self.current, seconds)
        self._hub.switch()
        self.require_alive()

    def read_clock(self):
        """Reading takes time, so a loop that spins on the clock gets somewhere, or is caught."""
        self._readings += 1
        if self._readings == _MOST_CLOCK_READINGS:
            self.fail(Breach("nothing spins", f"{self.current.process.name} is still busy"))
        self.now += _SECONDS_PER_READING
        return self.now

    def kill(self, process):
        process.is_dead = True
        for fiber in self._fibers:
            if fiber.process is process:
                self.wake(fiber)

    def require_alive(self):
        if self.current.process.is_dead:
            raise Crash

    def fail(self, error):
        """End the simulation, past any `except` between here and the fiber's start."""
        self.require_alive()
        self._hub.throw(error)
        raise Crash

    def _unwind(self):
        for fiber in self._fibers:
            fiber.process.is_dead = True
        for fiber in [*self._fibers]:
            if not fiber.dead:
                fiber.switch()
