"""A sweep: purging the trees that are past their retention, and shrinking what purges leave."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from itertools import takewhile
from typing import NamedTuple
from zlib import crc32

from ...domain.arguments import MAX_COUNT
from ...domain.commands.settings import RETENTION_STREAM
from ...domain.errors import DamagedStreamError, DatabaseError
from ...domain.events.settings import RetentionSet, RunsPurged, Tombstone, TombstonesMerged
from ...domain.values import ids
from ..database.writes import Row
from ..event_log import mapper
from ..event_log.reader import LogReader
from ..ledger import purged
from ..logger import logger
from ..projections import lanes
from ..statistics import counting
from ..store import Store
from . import purging, tombstones
from .reading import read

_FULL_TOMBSTONE_BYTES = 16 * 1024
_BYTES_MERGED_AT_ONCE = 128 * 1024
_ROWS_AT_ONCE = 500


class Share(NamedTuple):
    """Which of the trees are one worker's to purge."""

    rank: int = 0
    workers: int = 1

    def has(self, root_id: str) -> bool:
        return crc32(root_id.encode()) % self.workers == self.rank


def seconds_kept(log: LogReader) -> float | None:
    latest = log.latest(RETENTION_STREAM, RetentionSet)
    return latest.seconds if latest else None


class Sweeper:
    def __init__(self, store: Store, rest: purging.Rest) -> None:
        """`rest` is called between any two small pieces of work. It may wait, or raise."""
        self._store, self._database, self._rest = store, store.database, rest
        self._passed_over: set[str] = set()
        """Streams that can never go: those that are damaged, and the tombstones of release 0.1."""

    def sweep(self, seconds: float, share: Share) -> None:
        before = max(self._store.clock.seconds() - seconds, 0)
        below = ids.new_run_id(datetime.fromtimestamp(before, UTC), 0)
        for roots in purging.old_roots(self._store, before, below):
            self._rest()
            if seconds_kept(self._store) != seconds:  # It may have been set too low by mistake.
                return
            self._purge([root for root in roots if share.has(root.member.id)], before)
        if share.rank == 0:
            self._merge_tombstones(before)
            self._drop_old_ticks(before)
            self._drop_idle_limits()

    def _purge(self, roots: list[purging.Root], before: float) -> None:
        if not roots:
            return
        span = {"low": roots[0].member.id, "high": roots[-1].member.id}
        kept = {run_id for (run_id,) in read(self._database, "session_holders", **span)}
        kept |= self._passed_over
        roots = [root for root in roots if root.member.id not in kept]
        for group in purging.trees_of(self._store, roots, before):
            if any(not tree.refusal for tree in group.values()):
                # A purge would do this itself, but without a rest.
                counting.catch_up(self._store, progress=lambda *_: self._rest())
            for root_id, tree in purging.purge_group(self._store, group, self._rest).items():
                if isinstance(tree.refusal, DatabaseError):
                    logger.error("Retention leaves run %s. %s", root_id, tree.refusal)
                    self._passed_over.add(root_id)
            self._rest()

    def _merge_tombstones(self, before: float) -> None:
        """Only old ones, since a reader of the log may want the ids in the others."""
        group, size = list[tuple[Tombstone, set[str]]](), 0
        for tombstone, length in self._old_tombstones(before):
            trees = purged.named_trees(tombstone)
            if size >= _BYTES_MERGED_AT_ONCE or any(
                _has_dropped(other, trees - its) or _has_dropped(tombstone, its - trees)
                for other, its in group
            ):
                self._merge([each for each, _ in group])
                group, size = [], 0
            group, size = [*group, (tombstone, trees)], size + length
        self._merge([each for each, _ in group])

    def _merge(self, group: list[Tombstone]) -> None:
        if len(group) > 1 or any(isinstance(each, RunsPurged) for each in group):
            tombstones.merge(self._store, group)

    def _old_tombstones(self, before: float) -> Iterator[tuple[Tombstone, int]]:
        kinds = {"merged": TombstonesMerged.TOPIC, "full": _FULL_TOMBSTONE_BYTES}
        for stream_id, length in read(self._database, "tombstones_to_merge", **kinds):
            if stream_id in self._passed_over:
                continue
            self._rest()
            found = None
            with suppress(DamagedStreamError):
                found = self._store.latest(stream_id, Tombstone)
            if found is None or found.is_of_0_1:
                self._passed_over.add(stream_id)
            elif isinstance(found, RunsPurged) and found.timestamp.timestamp() >= before:
                return
            else:
                yield found, length

    def _drop_old_ticks(self, before: float) -> None:
        """Of a schedule's events that are this old, only the last stays."""
        for (stream_id,) in read(self._database, "schedules", slot=lanes.TICK):
            limit = 2
            with suppress(DamagedStreamError):
                while len(old := self._old_versions(stream_id, before, limit)) > 1:
                    self._tidy("ticks", [{"id": stream_id, "version": old[-1]}])
                    limit = _ROWS_AT_ONCE

    def _old_versions(self, stream_id: str, before: float, limit: int) -> list[int]:
        self._rest()
        rows = self._database.fetch("events", id=stream_id, after=0, up_to=MAX_COUNT, limit=limit)
        events = (mapper.to_event(stream_id, *row) for row in rows)
        return [e.version for e in takewhile(lambda e: e.timestamp.timestamp() < before, events)]

    def _drop_idle_limits(self) -> None:
        now = self._store.clock.seconds()
        idle = [
            {"meter": name, "now": now} for (name,) in read(self._database, "idle_limits", now=now)
        ]
        for first in range(0, len(idle), _ROWS_AT_ONCE):
            self._tidy("idle_limits", idle[first : first + _ROWS_AT_ONCE])

    def _tidy(self, section: str, rows: list[Row]) -> None:
        self._database.maintain("tidy", {section: rows})
        self._rest()


def _has_dropped(tombstone: Tombstone, unnamed_trees: set[str]) -> bool:
    """Merged with one that names such a tree, its runs would seem to be on the tree's meters."""
    return any(tombstone.version_of(head) is not None for head in unnamed_trees)
