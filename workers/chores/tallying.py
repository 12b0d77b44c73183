"""Keeping the dashboards' tallies up to date, with the time that the process has to spare."""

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
    """A busy process still does a little, or a fleet that is never idle would count nothing."""
    is_level, affordable_at = True, time.monotonic() + _PAUSE_SECONDS
    began, used = time.monotonic(), _others_cpu_seconds()
    # Workers that start together would otherwise keep racing for the same page.
    while not stop.wait(_PAUSE_SECONDS * random.uniform(0.75, 1.25) if is_level else 0):
        earlier, began, before, used = began, time.monotonic(), used, _others_cpu_seconds()
        is_busy, is_level = used - before > _BUSY_SHARE * (began - earlier), True
        if is_busy and began < affordable_at:
            continue
        cpu_before = time.thread_time()
        try:
            is_level = counting.catch_up(store, 0 if is_busy else _SLICE_SECONDS) or is_busy
        except DatabaseError as error:
            logger.warning("The dashboards' tallies were not updated: %s", error)
        affordable_at = began + (time.thread_time() - cpu_before) / _SHARE_WHEN_BUSY


def _others_cpu_seconds() -> float:
    return time.process_time() - time.thread_time()
