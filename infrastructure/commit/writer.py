"""Group commit. Whoever finds no commit under way commits all that has piled up, with no delay.

Large writes pile up apart from the small ones, so that those never queue behind them.
"""

import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from ...domain.errors import DatabaseError, DatabaseUnavailableError
from ..database.base import Database
from ..database.cut_short import CutShortError, WriteKeptOutError, WriteTooLargeError
from ..database.writes import Conflict, Write, merged
from ..fork_safety import ForkAware
from .calendars import Calendars
from .gaps import Gap

LARGE_BYTES = 256 * 1024
MAX_BATCH_BYTES = 4 * 2**20

_MAX_BATCH_WRITES = 1000
_MOST_BYTES_OF_A_SMALL_WRITE = 32 * 1024
_BYTES_PER_ROW = 100
_TRIES_OF_A_LARGE_WRITE = 2
_EXCLUSIVE = ("stream", "key", "session")

Verdict = Conflict | DatabaseError | None
"""None if the write was committed."""


@dataclass(slots=True)
class _Job:
    write: Write
    weight: int
    is_done: bool = False
    verdict: Verdict = None

    def finish(self, verdict: Verdict) -> None:
        self.verdict, self.is_done = verdict, True


class _Line:
    """Writes that wait for the same connection."""

    def __init__(self) -> None:
        self.committing = threading.Lock()
        self.waiting: deque[_Job] = deque()

    def send_next(self, send: Callable[[list[_Job]], None]) -> None:
        batch = self._next_batch()
        try:
            send(batch)
        finally:  # Even if this thread is interrupted, the others' writes are not lost.
            for job in reversed(batch):
                if not job.is_done:
                    self.waiting.appendleft(job)

    def _next_batch(self) -> list[_Job]:
        """Two writes to one stream or key cannot be checked together, so the second waits."""
        if len(self.waiting) == 1:
            return [self.waiting.popleft()]
        batch, later, weight = list[_Job](), list[_Job](), 0
        taken: set[tuple[str, str]] = set()
        while self.waiting and weight < MAX_BATCH_BYTES and len(batch) < _MAX_BATCH_WRITES:
            job = self.waiting.popleft()
            if taken.isdisjoint(job.write.claims):
                batch.append(job)
                taken.update([claim for claim in job.write.claims if claim[0] in _EXCLUSIVE])
                weight += job.weight
            else:
                later.append(job)
        self.waiting.extendleft(reversed(later))
        return batch


def weight_of(write: Write) -> int:
    """About how many bytes it stores."""
    return write.size + (len(write.events) + sum(map(len, write.rows.values()))) * _BYTES_PER_ROW


def is_large(write: Write) -> bool:
    return weight_of(write) >= LARGE_BYTES


class Writer(ForkAware):
    def __init__(self, database: Database) -> None:
        self._database = database
        self._calendars = Calendars(database)
        self.after_fork_in_child()
        super().__init__()

    def after_fork_in_child(self) -> None:
        self._small = [_Line() for _ in range(self._database.commits_at_once)]
        self._large = _Line()
        self._gap = Gap(self._database)

    def commit(self, write: Write) -> Conflict | None:
        (verdict,) = self.commit_each([write])
        if isinstance(verdict, DatabaseError):
            raise verdict
        return verdict

    def tries(self, on_conflict: Callable[[Conflict], object] = lambda _: None) -> Iterator[Write]:
        """The retry-on-conflict loop. The caller's body reads, decides, and fills in the write.

        The write is then committed. After a conflict the body gets a new one, and decides again.
        The loop ends with the commit, or when the body leaves the write empty.
        """
        while True:
            yield (write := Write())
            if not write.rows or (conflict := self.commit(write)) is None:
                return
            on_conflict(conflict)

    def commit_each(self, writes: Sequence[Write]) -> list[Verdict]:
        """Each write stands or falls by itself."""
        if writes:
            self._database.require_no_own_lock()
        jobs = [_Job(write, weight_of(write)) for write in writes]
        line = self._line_for(jobs)
        send = self._send_large if line is self._large else self._send
        line.waiting.extend(jobs)
        with line.committing:
            for job in jobs:
                while not job.is_done:
                    line.send_next(send)
        return [job.verdict for job in jobs]

    def _line_for(self, jobs: list[_Job]) -> _Line:
        """One caller's writes stay together, and so in their order."""
        weights = [job.weight for job in jobs]
        is_bulk = len(jobs) > _MAX_BATCH_WRITES or sum(weights) > 2 * MAX_BATCH_BYTES
        if is_bulk or max(weights, default=0) >= LARGE_BYTES:
            return self._large
        for line in self._small:
            if not line.committing.locked():
                return line
        return self._small[0]

    def _send_large(self, jobs: list[_Job]) -> None:
        """Where there is one writer at a time, the others poll for its lock, and need a gap."""
        if self._database.commits_at_once > 1:
            self._send(jobs)
            return
        self._gap.wait()
        with self._gap.earned():
            self._send(jobs)

    def _send(self, jobs: list[_Job]) -> None:
        """Finish the jobs that were committed or in conflict. The rest are to be sent again."""
        try:
            conflicts = self._database.patiently(partial(self._insist, [job.write for job in jobs]))
            for job in jobs:
                if not conflicts:
                    job.finish(None)
                elif found := [conflict for conflict in conflicts if conflict in job.write.claims]:
                    job.finish(None if self._has_landed(job.write) else found[0])
        except DatabaseError as error:
            is_everyones = len(jobs) == 1 or isinstance(error, DatabaseUnavailableError)
            for job in jobs:
                if is_everyones:
                    job.finish(error)
                elif not job.is_done:
                    self._send([job])

    def _insist(self, writes: list[Write]) -> list[Conflict]:
        """Tell a write that the server will never finish from a server that finishes none."""
        tries, first = 0, writes[0]
        while True:
            try:
                return self._try(writes)
            except CutShortError as error:
                cut = error
            self._database.fetch("takes_writes")
            if len(writes) > 1:
                raise WriteTooLargeError(str(cut))
            if first.snapshots:  # A run can be read without one.
                first.snapshots = []
                continue
            if self._has_landed(first):
                return []
            if (size := weight_of(first)) <= _MOST_BYTES_OF_A_SMALL_WRITE:
                raise WriteKeptOutError(str(cut))
            if (tries := tries + 1) == _TRIES_OF_A_LARGE_WRITE:
                raise WriteTooLargeError(
                    f"{cut}. It takes other writes, but not this one of about {size:,} bytes. "
                    "Store less at once, or raise the server's timeout."
                )

    def _try(self, writes: list[Write]) -> list[Conflict]:
        batch, now = merged(writes), self._database.clock.seconds()
        if "draws" in batch.rows:
            batch.rows["new_periods"] = self._calendars.recent(now)
        while True:
            try:
                conflicts = self._database.commit(batch, now)
            except BaseException:
                for write in writes:
                    write.is_in_doubt = True
                raise
            lapsed = [subject for kind, subject in conflicts if kind == "period"]
            if not lapsed:
                return conflicts
            batch.rows["new_periods"] = self._calendars.of(lapsed, now)

    def _has_landed(self, write: Write) -> bool:
        """Whether a write whose answer was lost is in conflict with nothing but itself."""
        if not (write.is_in_doubt and write.events):
            return False
        stream_id, version, topic, state = write.events[-1]
        rows = self._database.fetch(
            "events", id=stream_id, after=version - 1, up_to=version, limit=1
        )
        return rows == [(version, topic, state)]
