"""Runs that are dear to load for all that they have pending, kept as they were last read.

Without this, each signal would cost its sender as much as all the unread signals before it.
"""

from typing import Generic, TypeVar

from ...domain.run.aggregate import Run
from ..fork_safety import Lock

_FEWEST_PENDING = 16
_MAX_BYTES = 64 * 2**20

Kept = TypeVar("Kept")


def is_crowded(run: Run) -> bool:
    progress = run.progress
    pending = len(progress.signals) + len(progress.signal_keys) + len(progress.step_runs)
    return pending >= _FEWEST_PENDING and not run.has_ended


class CrowdedRuns(Generic[Kept]):
    """The least lately read go first. The latest stays, however large."""

    def __init__(self) -> None:
        self._lock = Lock()
        self._kept: dict[str, tuple[Kept, int]] = {}
        self._bytes = 0

    def get(self, run_id: str) -> Kept | None:
        found = self._kept.get(run_id)
        return found[0] if found else None

    def keep(self, run_id: str, kept: Kept, size: int) -> None:
        with self._lock:
            self._drop(run_id)
            while self._kept and self._bytes + size > _MAX_BYTES:
                self._drop(next(iter(self._kept)))
            self._kept[run_id] = kept, size
            self._bytes += size

    def forget(self, run_id: str) -> None:
        if run_id in self._kept:
            with self._lock:
                self._drop(run_id)

    def _drop(self, run_id: str) -> None:
        self._bytes -= self._kept.pop(run_id, (None, 0))[1]
