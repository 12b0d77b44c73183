"""Keeping the tallies and the ledger up to date, with the time that the process has to spare.

A busy process puts that off, so that a burst of work is done first. But whoever next reads the
ledger must count what is left. So once the work proves to be more than a burst, it keeps up.
"""

import random
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from ...domain.errors import DatabaseError
from ...infrastructure.logger import logger
from ...infrastructure.statistics import counting
from ...infrastructure.store import Store

_PAUSE_SECONDS = 2.0
_SLICE_SECONDS = 0.2
_BUSY_SHARE = 0.25
"""A process whose other threads use more of a core than this is busy."""
_SHARE_WHEN_BUSY = 0.01
_MOST_EVENTS_PUT_OFF = 40_000


@contextmanager
def tallying(store: Store) -> Iterator[None]:
    stop = threading.Event()
    thread = threading.Thread(None, _keep_up, "reins-tallies", (store, stop), daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join(_PAUSE_SECONDS)  # It may be waiting for a database that is down.


def _keep_up(store: Store, stop: threading.Event) -> None:
    is_level, affordable_at = True, time.monotonic() + _PAUSE_SECONDS
    began, used, must_keep_up = time.monotonic(), _others_cpu_seconds(), False
    # Workers that start together would otherwise keep racing for the same page.
    while not stop.wait(_PAUSE_SECONDS * random.uniform(0.75, 1.25) if is_level else 0):
        earlier, began, before, used = began, time.monotonic(), used, _others_cpu_seconds()
        is_busy, is_level = used - before > _BUSY_SHARE * (began - earlier), True
        try:
            must_keep_up = is_busy and (must_keep_up or counting.lag(store) > _MOST_EVENTS_PUT_OFF)
            if must_keep_up:
                counting.count_unless_beaten(store, stop.is_set)
            elif not is_busy or began >= affordable_at:
                cpu_before = time.thread_time()
                is_level = counting.catch_up(store, 0 if is_busy else _SLICE_SECONDS) or is_busy
                affordable_at = began + (time.thread_time() - cpu_before) / _SHARE_WHEN_BUSY
        except DatabaseError as error:
            logger.warning("The tallies and the ledger were not updated: %s", error)


def _others_cpu_seconds() -> float:
    return time.process_time() - time.thread_time()
