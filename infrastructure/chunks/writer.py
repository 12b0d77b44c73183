"""Storing what a worker's attempts emit: one thread, and one transaction for all of them at a time.

Only an open attempt may write, and the log's commits must not wait for these. So an attempt first
enrols, with a row that bears its token, and is then checked against the log. From there on, the
commit that closes it without success also marks that row, and puts a reset in the place of its
values. A write is taken only while the row is unmarked, and only once.
"""

import os
import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ...domain.commands import attempts
from ...domain.commands.attempts import Ticket
from ...domain.errors import DatabaseError, DatabaseUnavailableError, ReinsError
from ...domain.events import code, lifecycle, messages, tasks, waiting_holds
from ...domain.values import cbor
from ..database.cut_short import CutShortError
from ..database.writes import Row
from ..event_log import bodies
from ..store import Store
from . import reading

_PIECE_BYTES = 64 * 1024
_MAX_BATCH_BYTES = 4 * 2**20
_LEAST_PAUSE_SECONDS = 0.02
_MOST_PAUSE_SECONDS = 0.09
_PAUSE_SECONDS_PER_WRITE = 0.00014
_OUTAGE_PAUSE_SECONDS = 0.1
_TRIES_IF_CUT_SHORT = 3
_CLOSING_SECONDS = 2.0
_UNREAD: Any = object()
_CLOSING_NO_ATTEMPT = {
    kind.TOPIC
    for kind in (
        *(tasks.AttemptStarted, tasks.ItemCompleted, tasks.HoldPlaced, tasks.HoldSettled),
        *(messages.SignalTaken, messages.Replied),
        *(waiting_holds.HoldQueued, waiting_holds.HoldDequeued),
        *(code.StepRequested, code.Suspended, code.StatePublished, lifecycle.Signaled),
    )
}
"""After no other events than these, an attempt is known to be open without loading its run."""

Then = Callable[[ReinsError | None], object]


@dataclass(slots=True)
class _Piece:
    count: int = 0
    values: bytearray = field(default_factory=bytearray)


class _Write(NamedTuple):
    piece: _Piece
    checkpoint: bytes | None


@dataclass(slots=True, eq=False)
class Emitter:
    """One attempt, as its writer knows it."""

    run_id: str
    ticket: Ticket
    step: str
    writes: int = 0
    is_enrolled: bool = False
    is_used: bool = False
    has_ended: bool = False
    loss: ReinsError | None = None
    """Why some of it will never be stored."""
    pieces: deque[_Piece] | None = None
    checkpoint: bytes | None = None
    earlier_checkpoint: Any = _UNREAD
    waiting: tuple[tuple[int, Then], ...] = ()
    """Each with the number of the write that it waits for."""

    def row(self) -> Row:
        visit, task, token = self.ticket[:3]
        return {"id": self.run_id, "visit": visit, "task": task, "token": token}


class ChunkWriter:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._database = store.database
        self._process = os.getpid()
        self._lock = threading.Lock()
        self._unstored: dict[Emitter, None] = {}
        self._ending: dict[Emitter, None] = {}
        self._wake = threading.Event()
        self._is_resting = False
        self._is_closed = False
        self._thread: threading.Thread | None = None

    def emit(self, emitter: Emitter, encoded: bytes) -> None:
        self._require_own_process()
        with self._lock:
            if self._takes_more(emitter):
                pieces = emitter.pieces = emitter.pieces or deque([_Piece()])
                if pieces[-1].count and len(pieces[-1].values) + len(encoded) > _PIECE_BYTES:
                    pieces.append(_Piece())
                pieces[-1].count += 1
                pieces[-1].values += encoded

    def checkpoint(self, emitter: Emitter, encoded: bytes) -> None:
        self._require_own_process()
        with self._lock:
            if self._takes_more(emitter):
                emitter.checkpoint = encoded

    def earlier_checkpoint(self, emitter: Emitter) -> Any:
        """What earlier attempts left. It is read when first wanted, or before it is replaced."""
        if emitter.earlier_checkpoint is _UNREAD:
            visit, task = emitter.ticket[:2]
            is_repeat, run_id = emitter.ticket.is_repeat, emitter.run_id
            found = reading.checkpoint(self._database, run_id, visit, task) if is_repeat else None
            if emitter.earlier_checkpoint is _UNREAD:
                emitter.earlier_checkpoint = found
        return emitter.earlier_checkpoint

    def end(self, emitter: Emitter, then: Then, *, has_succeeded: bool) -> None:
        """Take no more. `then` is called once the rest is stored, with why if it is not whole."""
        with self._lock:
            if not (emitter.has_ended or has_succeeded):
                emitter.pieces, emitter.loss = None, emitter.loss or _closed()
            emitter.has_ended = True
        self.flush(emitter, then)

    def flush(self, emitter: Emitter, then: Then) -> None:
        """`then` is called once all that the attempt has given is stored, or with why it is not."""
        with self._lock:
            if emitter.is_used and not self._is_closed:
                unwritten = len(emitter.pieces) if emitter.pieces else bool(emitter.checkpoint)
                emitter.waiting += ((emitter.writes + unwritten, then),)
                self._ending[emitter] = None
                self._wake.set()
                return
        then(emitter.loss)

    def close(self) -> None:
        """Store what is left, unless the database is slow to take it."""
        with self._lock:
            self._is_closed = True
        self._wake.set()
        if self._thread:
            self._thread.join(_CLOSING_SECONDS)

    def _require_own_process(self) -> None:
        if os.getpid() != self._process:
            raise ReinsError("Only the worker's own process can emit or checkpoint, not a fork.")

    def _takes_more(self, emitter: Emitter) -> bool:
        if emitter.has_ended or emitter.loss or self._is_closed:
            return False
        if emitter not in self._unstored:
            if self._thread is None:
                thread = threading.Thread(target=self._work, name="reins-chunks", daemon=True)
                thread.start()
                self._thread = thread
            self._unstored[emitter], emitter.is_used = None, True
            if self._is_resting:
                self._is_resting = False
                self._wake.set()
        return True

    def _work(self) -> None:
        """The first value goes at once. Later ones gather for a moment, unless a result waits."""
        next_at = 0.0
        while self._unstored or self._ending or not self._is_closed:
            self._wake.clear()
            now = time.monotonic()
            with self._lock:
                is_due, is_closed = now >= next_at, self._is_closed
                writes = self._take(self._unstored if is_due or is_closed else self._ending)
                is_resting = self._is_resting = not self._unstored
            if writes:
                self._send(writes)
                if is_due:
                    pause = _LEAST_PAUSE_SECONDS + len(writes) * _PAUSE_SECONDS_PER_WRITE
                    next_at = now + min(pause, _MOST_PAUSE_SECONDS) * is_resting
            self._let_end()
            if not (writes or is_closed):
                self._wake.wait(None if is_resting else next_at - now)

    def _take(self, emitters: dict[Emitter, None]) -> dict[Emitter, _Write]:
        """One write of each. An emitter that has more goes to the back."""
        writes, size = {}, 0
        for emitter in [*emitters]:
            if size >= _MAX_BATCH_BYTES:
                break
            piece = emitter.pieces.popleft() if emitter.pieces else _Piece()
            checkpoint, emitter.checkpoint = emitter.checkpoint, None
            self._unstored.pop(emitter, None)
            if emitter.pieces:
                self._unstored[emitter] = None
            if piece.count or checkpoint:
                emitter.writes += 1
                size += len(piece.values) + len(checkpoint or b"")
                writes[emitter] = _Write(piece, checkpoint)
        return writes

    def _let_end(self) -> None:
        """What was given after a flush does not hold it up."""
        calls = []
        with self._lock:
            for emitter in [*self._ending]:
                has_more = emitter.pieces or emitter.checkpoint
                while emitter.waiting and not (has_more and emitter.waiting[0][0] > emitter.writes):
                    calls.append((emitter.waiting[0][1], emitter.loss))
                    emitter.waiting = emitter.waiting[1:]
                if not emitter.waiting:
                    del self._ending[emitter]
        for then, loss in calls:
            then(loss)

    def _send(self, writes: dict[Emitter, _Write]) -> None:
        """After a lost connection the same writes go again. Their numbers tell if they landed."""
        cuts = 0
        while True:
            try:
                self._try(writes)
            except ReinsError as error:
                cuts += isinstance(error, CutShortError)
                may_pass = (
                    isinstance(error, DatabaseUnavailableError) and cuts < _TRIES_IF_CUT_SHORT
                )
                if may_pass and not self._is_closed:
                    time.sleep(_OUTAGE_PAUSE_SECONDS)
                    continue
                for emitter, write in writes.items():
                    if may_pass or len(writes) == 1:
                        self._lose(emitter, error)
                    else:
                        self._send({emitter: write})
            return

    def _try(self, writes: dict[Emitter, _Write]) -> None:
        if new := [emitter for emitter in writes if not emitter.is_enrolled]:
            self._enrol(new)
        rows = [self._row(each, *write) for each, write in writes.items() if each.is_enrolled]
        if rows and (refused := self._database.append_chunks(rows)):
            for emitter in writes:
                if (emitter.run_id, emitter.ticket.token) in refused:
                    self._lose(emitter, _closed())

    def _enrol(self, emitters: list[Emitter]) -> None:
        answers = self._database.enrol_emitters([emitter.row() for emitter in emitters])
        doubtful = []
        for emitter, topics in zip(emitters, answers, strict=True):
            if topics is not None and _CLOSING_NO_ATTEMPT.issuperset(topics):
                emitter.is_enrolled = True
            else:
                doubtful.append(emitter)
        runs = self._store.runs.get_many({e.run_id: None for e in doubtful}) if doubtful else {}
        for emitter in doubtful:
            found = runs.get(emitter.run_id)
            if isinstance(found, DatabaseError):
                self._lose(emitter, found)
            elif found and attempts.open_step_run(found.run, emitter.ticket):
                emitter.is_enrolled = True
            else:
                self._lose(emitter, _closed())

    def _row(self, emitter: Emitter, piece: _Piece, checkpoint: bytes | None) -> Row:
        body = b""
        if piece.count:
            body = bodies.pack([cbor.head(cbor.ARRAY, piece.count) + piece.values])
        if checkpoint:
            self.earlier_checkpoint(emitter)
            checkpoint = bodies.pack([checkpoint])
        row = {"step": emitter.step, "number": emitter.writes, "count": piece.count, "body": body}
        return emitter.row() | row | {"checkpoint": checkpoint}

    def _lose(self, emitter: Emitter, error: ReinsError) -> None:
        with self._lock:
            emitter.loss, emitter.pieces, emitter.checkpoint = emitter.loss or error, None, None


def _closed() -> ReinsError:
    return ReinsError("The attempt was closed before all that it emitted had been stored.")
