"""Reading histories a little at a time, and keeping what was read.

A history has no length limit, and a page that is open asks again every two seconds.
"""

import threading
import time
from bisect import bisect_right
from functools import lru_cache
from typing import Annotated, NamedTuple

from fastapi import Depends, Request

from .....application.runtime import Runtime
from .....domain.events import replay
from .....domain.run.aggregate import Run, RunEvent
from .....infrastructure.event_log.run_repository import Runs
from .attempt_spans import Activity, Entry, Span

_RUNS_KEPT = 16
_EVENTS_AT_ONCE = 500
_READING_SECONDS = 0.06
_MAX_BOOKMARKS = 32


class ActivitySoFar(NamedTuple):
    """What a run did, up to one event."""

    version: int
    entries: list[Entry]
    spans: list[Span]


class HistoryCache:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._reading = lru_cache(_RUNS_KEPT)(_Reading)

    def so_far(self, run: Run) -> ActivitySoFar:
        """As much as can be read in a moment. The next call goes on from there."""
        reading = self._reading(run.id)
        with reading.lock:
            reading.read(self._runtime.store.runs, run.version, time.monotonic() + _READING_SECONDS)
            return reading.told(run.version)

    def all_of(self, run: Run) -> ActivitySoFar:
        reading = self._reading(run.id)
        with reading.lock:
            reading.read(self._runtime.store.runs, run.version, float("inf"))
            return reading.told(run.version)

    def as_of(self, run_id: str, version: int) -> tuple[Run, ActivitySoFar]:
        reading, runs = self._reading(run_id), self._runtime.store.runs
        with reading.lock:
            reading.read(runs, version, float("inf"))
            return reading.replayed(runs, version), reading.told(version)


class _Reading:
    def __init__(self, run_id: str) -> None:
        self.lock = threading.Lock()
        self._run_id = run_id
        self._begin()

    def read(self, runs: Runs, up_to: int, until: float) -> None:
        # After a purge, an import can bring another history under the same id.
        if (last := self._last) and [last] != self._events(runs, last.version - 1, last.version):
            self._begin()
        while (version := self._version) < up_to:
            events = self._events(runs, version, min(version + _EVENTS_AT_ONCE, up_to))
            for event, run in replay.folds(events, runs.find_definition, self._run):
                self._note(event, run)
            if not events or time.monotonic() > until:
                return

    def told(self, version: int) -> ActivitySoFar:
        entries, spans = self._activity.entries, self._activity.spans
        return ActivitySoFar(
            min(version, self._version),
            entries[: bisect_right(entries, version, key=lambda entry: entry.version)],
            spans[: bisect_right(spans, version, key=lambda span: span.version)],
        )

    def replayed(self, runs: Runs, version: int) -> Run:
        earlier = [run for run in self._bookmarks if run.version <= version]
        if not earlier:
            return runs.replay(self._run_id, version)
        run = earlier[-1].copy()
        return runs.project(self._events(runs, run.version, version), run)

    @property
    def _version(self) -> int:
        return self._last.version if self._last else 0

    def _begin(self) -> None:
        self._activity = Activity()
        self._run: Run | None = None
        self._last: RunEvent | None = None
        self._bookmarks: list[Run] = []
        self._stride = _EVENTS_AT_ONCE

    def _events(self, runs: Runs, after: int, up_to: int) -> list[RunEvent]:
        return runs.history(self._run_id, after, up_to)

    def _note(self, event: RunEvent, run: Run) -> None:
        self._last, self._run = event, run
        self._activity.note(event, run)
        if event.version % self._stride == 0:
            self._bookmarks.append(run.copy())
            if len(self._bookmarks) == _MAX_BOOKMARKS:
                self._bookmarks, self._stride = self._bookmarks[1::2], 2 * self._stride


async def _histories(request: Request) -> HistoryCache:
    histories: HistoryCache = request.app.state.histories
    return histories


Histories = Annotated[HistoryCache, Depends(_histories)]
