"""Noticing that the handlers' event loop is blocked, and by whom."""

import asyncio
import threading
from contextlib import suppress
from typing import NamedTuple

from ..telemetry import logs
from . import exits, stuck_threads
from .attempt import Attempt
from .stuck_threads import LOOKS_BEFORE_A_WARNING, Sighting


class Blockage(NamedTuple):
    culprit: Attempt | None
    """Absent if the loop is the program's, and the program's own code blocks it."""
    is_overdue: bool


class LoopWatch:
    """Make it on the loop's own thread."""

    def __init__(self, lease_seconds: float) -> None:
        self.blockage: Blockage | None = None
        self._loop = asyncio.get_running_loop()
        self._thread = threading.get_ident()
        self._most_looks = stuck_threads.most_looks(lease_seconds)
        self._answered = threading.Event()
        self._answered.set()
        self._entry: object = None
        self._looks = 0

    def look(self) -> None:
        if self._answered.is_set():
            self.blockage, self._entry, self._looks = None, None, 0
            self._ask()
            return
        sighting = Sighting.of(self._thread, exits.Callback.__call__.__code__)
        entry = sighting and sighting.entry
        self._entry, self._looks = entry, self._looks + 1 if entry is self._entry else 1
        culprit = sighting.entry.f_locals["self"].owner if sighting else None
        if self.blockage or self._looks >= LOOKS_BEFORE_A_WARNING:
            self.blockage = Blockage(culprit, self._looks >= self._most_looks)
        if not (sighting and culprit):
            return
        culprit.blocked_at = sighting.place if self._looks > 1 else culprit.blocked_at
        if self._looks == LOOKS_BEFORE_A_WARNING:
            logs.blocks_the_loop(culprit.run_id, culprit.step, sighting.place)
        if culprit.is_cancelled and self._looks % self._most_looks == 0:
            stuck_threads.interrupt(self._thread, asyncio.CancelledError)

    def answers_within(self, seconds: float) -> bool:
        self._ask()
        return self._answered.wait(seconds)

    def _ask(self) -> None:
        self._answered.clear()
        with suppress(RuntimeError):  # The program has closed its loop under the worker.
            self._loop.call_soon_threadsafe(self._answered.set)
