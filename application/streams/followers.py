"""One thread that reads for all of a process's readers, with one query for all that have news.

A reader gets a page only when it asks for one, so a slow reader costs a page and holds up nobody.
Notices say which runs to look at. What none announces, such as a decision that opens, is found by
checking all their versions when the log has moved, the less often the more readers there are.
"""

import threading
import time
from collections import deque
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from functools import partial
from itertools import islice
from queue import Empty, SimpleQueue

from ...domain.errors import ReinsError
from ...infrastructure.database import wakeups
from ...infrastructure.fork_safety import ForkAware
from ...infrastructure.store import Store
from .audience import Audience
from .readers import Batch, Reader, Sink, deliver

_READERS_AT_ONCE = 500
_LEAST_SECONDS_BETWEEN_LOOKS = 0.1
_LOOK_SECONDS_PER_READER = 0.0005
_SWEEP_SECONDS_PER_READER = 0.0001
_MOST_SECONDS_BETWEEN_SWEEPS = 5.0  # How late a chunk can be when its notice is lost.


class Followers(ForkAware):
    """The thread lives while there are readers."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self.after_fork_in_child()
        super().__init__()

    def after_fork_in_child(self) -> None:
        self._lock = threading.Lock()
        self._shift: _Shift | None = None

    def ask(self, reader: Reader, sink: Sink) -> None:
        """Its next batch is put there."""
        with self._lock:
            if self._shift is None:
                shift = _Shift(self._store)
                threading.Thread(None, self._work, "reins-readers", (shift,), daemon=True).start()
                self._shift = shift
            reader.sink = sink
            if not reader.has_joined or reader in self._shift.audience.due:
                self._shift.news.put(reader)

    def leave(self, reader: Reader) -> None:
        """The garbage collector may call this, at any point of any thread. So it takes no lock."""
        reader.has_left = True
        if shift := self._shift:
            shift.news.put(reader)

    def _work(self, shift: "_Shift") -> None:
        with ExitStack() as stack:
            for channel in (wakeups.CHUNKS, wakeups.ENDED):
                hear = partial(shift.hear, channel)
                stack.enter_context(self._store.database.wakeups.hearing(channel, hear))
            while True:
                shift.turn()
                with self._lock:
                    if not shift.audience.readers and shift.news.empty():
                        self._shift = None
                        return


class _Shift:
    def __init__(self, store: Store) -> None:
        self.audience = Audience(store)
        self.news: SimpleQueue[Reader | tuple[str, str | None]] = SimpleQueue()
        self._database = store.database
        self._positions: deque[object] = deque([None], maxlen=3)
        """Of the log, at the latest looks. A move counts twice, as commits appear out of order."""
        self._unheard: set[str] = set()
        """The channels on which anything may have happened."""
        self._looked_at = self._swept_at = self._everything_at = time.monotonic()

    def hear(self, channel: str, text: str | None) -> None:
        self.news.put((channel, text))

    def turn(self) -> None:
        if not self._ready(1):
            with suppress(Empty):
                wait = min(self._look_at(), self._sweep_at()) - time.monotonic()
                self._receive(self.news.get(timeout=max(wait, 0)))
        for _ in range(self.news.qsize()):
            self._receive(self.news.get())
        try:
            if self.audience.readers:
                self._sweep_if_due(time.monotonic())
        except ReinsError:  # Serving the readers will meet it too, and can report it.
            self.audience.alert_all()
        if ready := self._ready(_READERS_AT_ONCE):
            try:
                batches = self.audience.serve(ready)
            except Exception as error:  # noqa: BLE001 (it is raised to those who were being served)
                batches = dict.fromkeys(ready, Batch(error=error))
            deliver(batches)

    def _ready(self, most: int) -> list[Reader]:
        asking: Iterable[Reader] = (each for each in self.audience.due if each.sink is not None)
        return list(islice(asking, most))

    def _receive(self, news: Reader | tuple[str, str | None]) -> None:
        match news:
            case Reader(has_left=True):
                self.audience.remove(news)
            case Reader(has_joined=False):
                self.audience.add(news)
            case (channel, None):
                self._unheard.add(channel)
            case (channel, str(text)):
                self.audience.alert(text.split(" "), has_run_changed=channel == wakeups.ENDED)

    def _look_at(self) -> float:
        pause = len(self.audience.readers) * _LOOK_SECONDS_PER_READER
        return self._looked_at + max(pause, _LEAST_SECONDS_BETWEEN_LOOKS)

    def _sweep_at(self) -> float:
        if self._unheard:
            return self._swept_at + len(self.audience.readers) * _SWEEP_SECONDS_PER_READER
        return self._everything_at + _MOST_SECONDS_BETWEEN_SWEEPS

    def _sweep_if_due(self, now: float) -> None:
        if now >= self._look_at():
            self._looked_at = now
            self._positions.append(self._database.fetch("highest_position"))
            if self._positions[0] != self._positions[-1]:
                self.audience.check_runs()
        if now >= self._sweep_at():
            is_overdue = now >= self._everything_at + _MOST_SECONDS_BETWEEN_SWEEPS
            channels, self._unheard, self._swept_at = self._unheard, set(), now
            if is_overdue or wakeups.CHUNKS in channels:
                self.audience.alert_all()
            if is_overdue or wakeups.ENDED in channels:
                self.audience.check_runs()
            self._everything_at = now if is_overdue else self._everything_at
