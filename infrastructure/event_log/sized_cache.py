"""What is kept in memory of some runs, up to a number of bytes."""

from typing import Generic, TypeVar

from ..fork_safety import Lock

_MAX_BYTES = 64 * 2**20
_LEAST_BYTES = 4096

Kept = TypeVar("Kept")


class SizedCache(Generic[Kept]):
    """The least lately read go first. The latest stays, however large."""

    def __init__(self) -> None:
        self._lock = Lock()
        self._kept: dict[str, tuple[Kept, int]] = {}
        self._bytes = 0

    def get(self, run_id: str) -> Kept | None:
        found = self._kept.get(run_id)
        return found[0] if found else None

    def keep(self, run_id: str, kept: Kept, size: int) -> None:
        size += _LEAST_BYTES
        with self._lock:
            self._drop(run_id)
            while self._kept and self._bytes + size > _MAX_BYTES:
                self._drop(next(iter(self._kept)))
            self._kept[run_id] = kept, size
            self._bytes += size

    def pop(self, run_id: str) -> Kept | None:
        if run_id not in self._kept:
            return None
        with self._lock:
            return self._drop(run_id)

    def _drop(self, run_id: str) -> Kept | None:
        kept, size = self._kept.pop(run_id, (None, 0))
        self._bytes -= size
        return kept
