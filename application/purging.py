"""Erasing runs."""

from ..domain.ids import RunId
from ..infrastructure.upkeep import purging
from .core import Core


class Purging(Core):
    def purge(self, run_id: RunId) -> None:
        """Erase an ended run and its descendants, all or nothing. What they spent stays counted.

        Their idempotency keys can then be used again.
        """
        purging.purge(self._store, self._inbox.absorb_for(run_id))
