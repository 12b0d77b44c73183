"""Sweeping away what is past its retention, slowly enough that other work hardly notices."""

import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from ...domain.errors import ReinsError
from ...infrastructure.logger import logger
from ...infrastructure.maintenance import retention
from ...infrastructure.maintenance.retention import Share, Sweeper
from ...infrastructure.store import Store

_POLL_SECONDS = 2.0
_SWEEPS_PER_RETENTION = 20
_MOST_SECONDS_BETWEEN = 60.0
_STINT_SECONDS = 0.01
_COURTEOUS_SECONDS = 0.002
_USUAL_REST = 2.0
"""For each second of work, in a fleet of one."""


class _Stopped(Exception):
    pass


def sweep_now(store: Store, is_stopped: Callable[[], bool]) -> None:
    """For a worker that has nothing else to do, and is about to end."""

    def look() -> None:
        if is_stopped():
            raise _Stopped

    with suppress(_Stopped), _reporting():
        look()
        if (seconds := retention.seconds_kept(store)) is not None:
            Sweeper(store, look).sweep(seconds, Share())


@contextmanager
def sweeping(store: Store, worker: str) -> Iterator[None]:
    chore = _Chore(store, worker)
    thread = threading.Thread(None, chore.keep_up, "reins-retention", daemon=True)
    thread.start()
    try:
        yield
    finally:
        chore.stop.set()
        thread.join(_POLL_SECONDS)  # It may be waiting for a database that is down.


class _Chore:
    """The live workers divide the trees among them, and together work a third of the time.

    While each sweep takes longer than the last, runs end faster than they go, so it rests less.
    """

    def __init__(self, store: Store, worker: str) -> None:
        self.stop = threading.Event()
        self._store, self._worker = store, worker
        self._sweeper = Sweeper(store, self._rest)
        self._swept_at, self._swept_for = -math.inf, math.inf
        self._haste, self._rest_per_second, self._rested_at = 1.0, _USUAL_REST, 0.0
        self._is_crowded = False
        """Others never let go of the interpreter, so giving way at each run would starve this."""

    def keep_up(self) -> None:
        with suppress(_Stopped):
            while not self.stop.wait(_POLL_SECONDS):
                with _reporting():
                    self._sweep_if_due()

    def _sweep_if_due(self) -> None:
        if (seconds := retention.seconds_kept(self._store)) is None:
            return
        now = self._store.clock.seconds()
        between = min(seconds / _SWEEPS_PER_RETENTION, _MOST_SECONDS_BETWEEN)
        if abs(now - self._swept_at) < between:
            return
        live = self._store.database.fetch("live_workers", now=now)
        workers = sorted({self._worker, *(worker for worker, _ in live)})
        self._rest_per_second = ((_USUAL_REST + 1) * len(workers) - 1) / self._haste
        self._swept_at, self._rested_at = now, (began := time.monotonic())
        self._sweeper.sweep(seconds, Share(workers.index(self._worker), len(workers)))
        earlier, self._swept_for = self._swept_for, time.monotonic() - began
        is_losing = self._swept_for > max(earlier, between, _POLL_SECONDS)
        self._haste = self._haste * 2 if is_losing else max(self._haste / 2, 1)

    def _rest(self) -> None:
        if (worked := time.monotonic() - self._rested_at) >= _STINT_SECONDS:
            self.stop.wait(min(worked * self._rest_per_second, _MOST_SECONDS_BETWEEN))
            self._rested_at = time.monotonic()
        elif worked < _COURTEOUS_SECONDS or not self._is_crowded:
            began = time.monotonic()
            time.sleep(0)  # A thread that wants the interpreter need not wait for its turn.
            self._is_crowded = time.monotonic() - began > _COURTEOUS_SECONDS
        if self.stop.is_set():
            raise _Stopped


@contextmanager
def _reporting() -> Iterator[None]:
    try:
        yield
    except ReinsError as error:
        logger.warning("Old runs were not purged: %s", error)
