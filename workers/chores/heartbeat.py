"""Keeping a worker's leases. It has a thread to itself, so that no handler can starve it."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ...domain.errors import DatabaseError, DatabaseUnavailableError
from ...infrastructure.logger import logger

_BEATS_PER_LEASE = 4
_RETRY_SECONDS = 0.2
_TRUCE_SECONDS = 1.0


class Heartbeat:
    def __init__(self, renew: Callable[[float], None], lease_seconds: float) -> None:
        self._renew = renew
        self._lease_seconds = lease_seconds
        self._beat_seconds = lease_seconds / _BEATS_PER_LEASE
        self._answered_at = float("inf")
        self._truce_ends_at = 0.0
        self._is_failing = False

    @property
    def is_truce(self) -> bool:
        """An outage lapses everyone's leases, so the first worker back lets the others renew."""
        return self._has_lapsed() or time.monotonic() < self._truce_ends_at

    @contextmanager
    def beating(self) -> Iterator[None]:
        stop = threading.Event()

        def beat() -> None:
            retry_seconds = min(self._beat_seconds, _RETRY_SECONDS)
            while not stop.wait(retry_seconds if self._is_failing else self._beat_seconds):
                self._beat(self._lease_seconds)

        self._answered_at = time.monotonic()
        thread = threading.Thread(target=beat, name="reins-heartbeat", daemon=True)
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()
            self._beat(0)  # Whatever is still leased can now be taken over at once.

    def _beat(self, seconds: float) -> None:
        try:
            self._renew(seconds)
        except DatabaseError as error:
            if not self._is_failing:
                logger.warning("The worker's leases were not renewed: %s", error)
            self._is_failing = True
            if isinstance(error, DatabaseUnavailableError):
                return
        else:
            self._is_failing = False
        if self._has_lapsed():
            self._truce_ends_at = time.monotonic() + min(_TRUCE_SECONDS, self._lease_seconds / 2)
        self._answered_at = time.monotonic()

    def _has_lapsed(self) -> bool:
        """Another worker's lease may be a beat older than ours."""
        return time.monotonic() > self._answered_at + self._lease_seconds - self._beat_seconds
