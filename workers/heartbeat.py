"""Keeping a worker's leases. It has a thread to itself, so that no handler can starve it."""

import logging
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from ..domain.abilities import Abilities
from ..domain.errors import DatabaseError
from ..infrastructure import presence
from ..infrastructure.database import Database

_BEATS_PER_LEASE = 4

_logger = logging.getLogger("reins")


@contextmanager
def heartbeat(
    database: Database,
    lease_seconds: float,
    abilities: Callable[[], Abilities],
    run_ids: Callable[[], Sequence[str]],
) -> Iterator[None]:
    stop = threading.Event()

    def renew(seconds: float) -> None:
        try:
            presence.renew(database, abilities(), run_ids(), seconds)
        except DatabaseError as error:
            _logger.warning("The worker's leases were not renewed: %s", error)

    def beat() -> None:
        while not stop.wait(lease_seconds / _BEATS_PER_LEASE):
            renew(lease_seconds)

    thread = threading.Thread(target=beat, name="reins-heartbeat", daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
        renew(0)  # Whatever is still leased can now be taken over at once.
