"""Hints that something may have changed. One can be lost, so whoever waits also polls slowly."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from zlib import crc32

from ...domain.errors import DatabaseError
from ..fork_safety import ForkAware

WORK = "reins_work"
"""Its messages are `NEW_WORK`, and `INTERRUPTED` when a running attempt was closed from outside."""
NEW_WORK = ""
INTERRUPTED = "interrupted"

ENDED = "reins_ended"
"""Its messages are the ids of runs that ended."""

CHUNKS = "reins_chunks"
"""Its messages are the ids of runs whose streams have grown."""

_QUICKEST_POLL_SECONDS = 0.002
_MAX_EXPECTED = 1024

Hear = Callable[[str | None], object]
Listen = Callable[[str, threading.Event], None]


@lru_cache(maxsize=4096)
def room_in(meter: str) -> tuple[str, str]:
    """The notice for holds that wait for this budget. Its name may be long, or have spaces."""
    return WORK, f"room:{crc32(meter.encode()):x}"


class Wakeups(ForkAware):
    def __init__(self, listen: Listen) -> None:
        """`listen` publishes what other processes say on a channel, until the event is set."""
        self._listen = listen
        self.after_fork_in_child()
        super().__init__()

    @contextmanager
    def subscription(
        self, channel: str, message: str, wake: Callable[[], object]
    ) -> Iterator[None]:
        with self._lock:
            self._subscribers.setdefault(channel, {}).setdefault(message, []).append(wake)
            self._start_listening(channel)
        try:
            yield
        finally:
            with self._lock:
                by_message = self._subscribers[channel]
                by_message[message].remove(wake)
                if not by_message[message]:
                    del by_message[message]

    def listening(self, channel: str) -> None:
        """Every message will be published from now on. Anything may have been missed till now."""
        self._unheard[channel] = set()
        self.publish(channel, None)

    def expect(self, channel: str, message: str) -> None:
        """Watch for a message that cannot have been sent yet, and that someone may soon await."""
        if (unheard := self._unheard.get(channel)) is not None:
            if len(unheard) >= _MAX_EXPECTED:
                unheard.clear()
            unheard.add(message)

    def is_still_to_come(self, channel: str, message: str) -> bool:
        """False if it has come, or if that is not known."""
        return message in self._unheard.get(channel, ())

    @contextmanager
    def hearing(self, channel: str, hear: Hear) -> Iterator[None]:
        """For one who waits on behalf of many: it is given all that is published on the channel."""
        with self._lock:
            self._hearers[channel] = (*self._hearers.get(channel, ()), hear)
            self._start_listening(channel)
        try:
            yield
        finally:
            with self._lock:
                self._hearers[channel] = tuple(h for h in self._hearers[channel] if h is not hear)

    def publish(self, channel: str, text: str | None) -> None:
        """`text` holds messages with spaces between. None wakes everyone on the channel."""
        if unheard := self._unheard.get(channel):
            unheard.difference_update(unheard if text is None else text.split(" "))
        for hear in self._hearers.get(channel, ()):
            hear(text)
        if by_message := self._subscribers.get(channel):
            with self._lock:
                for message in by_message if text is None else text.split(" "):
                    for wake in by_message.get(message, ()):
                        wake()

    def poll(
        self, channel: str, stop: threading.Event, news: Callable[[], object], slowest: float
    ) -> None:
        """Where nothing notifies, wake everyone when `news` changes. Look often while it does."""
        seen, pause = None, _QUICKEST_POLL_SECONDS
        while not stop.wait(pause):
            pause = min(pause * 1.1, slowest)
            if not self.is_wanted(channel):
                continue
            try:
                latest = news()
            except DatabaseError:
                latest = None  # Whoever is woken will meet the error, and can report it.
            if latest != seen:
                seen, pause = latest, 5 * _QUICKEST_POLL_SECONDS
                self.publish(channel, None)

    def is_wanted(self, channel: str) -> bool:
        return bool(self._subscribers.get(channel) or self._hearers.get(channel))

    def close(self) -> None:
        with self._lock:
            self._unheard.clear()
            while self._listeners:
                self._listeners.popitem()[1].set()

    def after_fork_in_child(self) -> None:
        self._lock = threading.Lock()
        self._unheard: dict[str, set[str]] = {}
        self._subscribers: dict[str, dict[str, list[Callable[[], object]]]] = {}
        self._hearers: dict[str, tuple[Hear, ...]] = {}
        self._listeners: dict[str, threading.Event] = {}

    def _start_listening(self, channel: str) -> None:
        if channel not in self._listeners:
            self._listeners[channel] = stop = threading.Event()
            name = f"reins-listener-{channel}"
            threading.Thread(None, self._listen, name, (channel, stop), daemon=True).start()
