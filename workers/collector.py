"""Running Python's cycle collector less often while thousands of objects are in flight.

By default it runs after every 700 new ones, finds no garbage among runs that are still at work,
and takes a tenth of a busy worker's time. A threshold that the program chose is left alone if it
is higher, or if it is set meanwhile.
"""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

from ..infrastructure import forks

_THRESHOLD = 4000

_lock = forks.Lock()
_earlier: list[int] = []
"""The threshold that each open block found. The first is the program's own."""


@contextmanager
def at_ease() -> Iterator[None]:
    with _lock:
        _earlier.append(found := gc.get_threshold()[0])
        if 0 < found < _THRESHOLD:
            gc.set_threshold(_THRESHOLD)
    try:
        yield
    finally:
        with _lock:
            own = _earlier.pop()
            if not _earlier and gc.get_threshold()[0] == _THRESHOLD:
                gc.set_threshold(own)
