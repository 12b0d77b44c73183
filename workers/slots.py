"""How many handlers a worker may start, and how long one run may keep a slot from others."""

import logging
import time

from .residents import Resident
from .settings import Settings

_MAX_STREAK = 64
_MAX_STREAK_SECONDS = 2.0
_MEMORY_CHECK_SECONDS = 0.01

_logger = logging.getLogger("reins")


class Slots:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.in_flight = 0
        self.is_closed = False
        self.is_over_memory = False
        self._measured_at = 0.0

    @property
    def free(self) -> int:
        if self.is_closed or self.is_over_memory:
            return 0
        return self._settings.concurrency - self.in_flight

    def measure_memory(self) -> None:
        limit = self._settings.max_memory
        if limit is None or time.monotonic() < self._measured_at + _MEMORY_CHECK_SECONDS:
            return
        import psutil  # Late, since most workers have no limit.

        used, self._measured_at = psutil.Process().memory_info().rss, time.monotonic()
        if used > limit and not self.is_over_memory:
            _logger.warning("Taking no new work: %d bytes are in use, of %d allowed.", used, limit)
        self.is_over_memory = used > limit


def has_had_its_turn(resident: Resident, now: float) -> bool:
    """A run keeps its slots from step to step, but a long loop must let waiting work in."""
    if resident.claimed or not resident.streak:
        resident.streak, resident.streak_began_at = 0, now
    return resident.streak >= _MAX_STREAK or now > resident.streak_began_at + _MAX_STREAK_SECONDS
