"""The time that leases, timers and events use."""

import contextlib
import time
from collections.abc import Callable
from datetime import UTC, datetime

from ...domain.errors import DatabaseUnavailableError

_RESYNC_SECONDS = 10.0
_SLOW_ANSWER_SECONDS = 0.1


class Clock:
    """This machine's time, which is right for a database on this machine."""

    def __init__(self) -> None:
        self._ahead = 0.0
        self._latest = 0.0

    def advance(self, seconds: float) -> None:
        """Skip forward, for tests."""
        self._ahead += seconds

    def seconds(self) -> float:
        """Since 1970. Small corrections never turn it back, so run ids sort in dispatch order."""
        now = self._read() + self._ahead
        if 0 <= self._latest + 2e-6 - now < 1:
            now = self._latest + 2e-6
        self._latest = now
        return now

    def now(self) -> datetime:
        return datetime.fromtimestamp(self.seconds(), UTC)

    def _read(self) -> float:
        return time.time()


class ServerClock(Clock):
    """The database server's time, carried forward between readings. It may lag, but never leads."""

    def __init__(self, ask: Callable[[], float]) -> None:
        super().__init__()
        self._ask = ask
        self._offset: float | None = None
        self._wall_offset = 0.0
        self._expires_at = 0.0

    def _read(self) -> float:
        ticks = time.monotonic()
        # The monotonic clock stands still while the machine sleeps; the wall clock gives that away.
        has_slept = abs(time.time() - ticks - self._wall_offset) > 1
        if self._offset is None:
            self._offset = self._measure()
        elif ticks >= self._expires_at or has_slept:
            with contextlib.suppress(
                DatabaseUnavailableError
            ):  # The last offset will do till then.
                self._offset = self._measure()
        return time.monotonic() + self._offset

    def _measure(self) -> float:
        asked_at = time.monotonic()
        self._expires_at, self._wall_offset = asked_at + _RESYNC_SECONDS, time.time() - asked_at
        server_time, answered_at = self._ask(), time.monotonic()
        if answered_at - asked_at > _SLOW_ANSWER_SECONDS:
            self._expires_at = answered_at + 1
        return server_time - answered_at
