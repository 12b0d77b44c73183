"""One thread that reads for all of a process's readers, with one query for all that have news.

A reader gets a page only when it asks for one, so a slow reader costs a page and holds up nobody.
Notices say which runs to look at. What none announces, such as a decision that opens, is found by
a sweep of all readers, which comes the less often the more of them there are.
"""

import threading
import time
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from functools import partial
from itertools import islice
from queue import Empty, SimpleQueue

from ...domain.errors import DatabaseError
from ...infrastructure.database import wakeups
from ...infrastructure.event_log import paging
from ...infrastructure.fork_safety import ForkAware
from ...infrastructure.store import Store
from .audience import Audience
from .readers import Batch, Mailbox, Reader, deliver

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

    def ask(self, reader: Reader, mailbox: Mailbox) -> None:
        """Its next batch is put there."""
        with self._lock:
            if self._shift is None:
                shift = _Shift(self._store)
                threading.Thread(None, self._work, "reins-readers", (shift,), daemon=True).start()
                self._shift = shift
            reader.mailbox = mailbox
            if not reader.has_joined or reader in self._shift.audience.due:
                self._shift.inbox.put(reader)

    def leave(self, reader: Reader) -> None:
        """The garbage collector may call this, at any point of any thread. So it takes no lock."""
        reader.has_left = True
        if shift := self._shift:
            shift.inbox.put(reader)

    def _work(self, shift: "_Shift") -> None:
        with ExitStack() as stack:
            for channel in (wakeups.CHUNKS, wakeups.ENDED):
                hear = partial(shift.hear, channel)
                stack.enter_context(self._store.database.wakeups.hearing(channel, hear))
            while True:
                shift.turn()
                with self._lock:
                    if not shift.audience.readers and shift.inbox.empty():
                        self._shift = None
                        return


class _Shift:
    def __init__(self, store: Store) -> None:
        self.audience = Audience(store)
        self.inbox: SimpleQueue[Reader | tuple[str, str | None]] = SimpleQueue()
        self._database = store.database
        self._position = -1
        self._has_missed_news = False
        self._looked_at = self._swept_at = time.monotonic()

    def hear(self, channel: str, text: str | None) -> None:
        self.inbox.put((channel, text))

    def turn(self) -> None:
        if not self._ready(1):
            with suppress(Empty):
                wait = min(self._look_at(), self._sweep_at()) - time.monotonic()
                self._receive(self.inbox.get(timeout=max(wait, 0)))
        for _ in range(self.inbox.qsize()):
            self._receive(self.inbox.get())
        if self.audience.readers:
            self._sweep_if_due(time.monotonic())
        if ready := self._ready(_READERS_AT_ONCE):
            try:
                batches = self.audience.serve(ready)
            except Exception as error:  # noqa: BLE001 (it is raised to those who were being served)
                batches = dict.fromkeys(ready, Batch(error=error))
            deliver(batches)

    def _ready(self, most: int) -> list[Reader]:
        asking: Iterable[Reader] = (each for each in self.audience.due if each.mailbox is not None)
        return list(islice(asking, most))

    def _receive(self, news: Reader | tuple[str, str | None]) -> None:
        match news:
            case Reader(has_left=True):
                self.audience.remove(news)
            case Reader(has_joined=False):
                self.audience.add(news)
            case (_, None):
                self._has_missed_news = True
            case (channel, str(text)):
                self.audience.alert(text.split(" "), has_run_changed=channel == wakeups.ENDED)

    def _look_at(self) -> float:
        pause = len(self.audience.readers) * _LOOK_SECONDS_PER_READER
        return self._looked_at + max(pause, _LEAST_SECONDS_BETWEEN_LOOKS)

    def _sweep_at(self) -> float:
        if self._has_missed_news:
            return self._swept_at + len(self.audience.readers) * _SWEEP_SECONDS_PER_READER
        return self._swept_at + _MOST_SECONDS_BETWEEN_SWEEPS

    def _sweep_if_due(self, now: float) -> None:
        if now >= self._look_at():
            self._looked_at, position = now, -1
            with suppress(DatabaseError):  # The sweep will meet it too, and can report it.
                position = paging.last_position(self._database)
            self._has_missed_news |= position != self._position
            self._position = position
        if now >= self._sweep_at():
            self._swept_at, self._has_missed_news = now, False
            self.audience.alert_all()
