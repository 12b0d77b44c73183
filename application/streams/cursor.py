"""What one reader has been shown, and so what it is shown next.

Values and resets have the stored numbers, times a million, as their positions. The room between
is for what is never stored: the waits that a reader is told of, and over HTTP the end.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ...domain.commands.attempts import key
from ...domain.errors import DatabaseError
from ...domain.run.aggregate import Run
from ...domain.run.waits import Wait, waits
from ...domain.values.plain_json import plain_json
from ...infrastructure.chunks import reading
from ...infrastructure.chunks.reading import Piece

_PER_NUMBER = 1_000_000
_PER_WAIT = 1000  # The last three digits tell a reader who resumes which step it was told of.
_MOST_WAITS = _PER_NUMBER // _PER_WAIT - 2
_END = _PER_NUMBER - 1


@dataclass(frozen=True, slots=True)
class Chunk:
    """One thing in a run's stream. Ignore the kinds that you do not know."""

    position: int
    """Give it as `after` to go on from here."""
    kind: str
    """`data`, `reset` or `waiting`."""
    step: str
    key: str
    """The `ctx.key` of the task. A reset discards the data that came with its key."""
    value: Any


def as_json(chunk: Chunk) -> str:
    place = {"position": chunk.position, "kind": chunk.kind, "step": chunk.step, "key": chunk.key}
    return json.dumps(place | {"value": plain_json(chunk.value)})


def is_end(position: int) -> bool:
    return position % _PER_NUMBER == _END


class Cursor:
    def __init__(self, after: int) -> None:
        self.number, rest = divmod(after, _PER_NUMBER)
        self._resumed_at = self.number
        self._waits_told, self._last_told = divmod(0 if rest == _END else rest, _PER_WAIT)
        self._told: set[tuple[str, int]] | None = None if self._waits_told else set()
        """The runs and visits whose waits it was told of, and that have emitted nothing since."""
        self._shown: dict[int, int] = {}
        """By token, the visits of the attempts whose values it has shown and may have to reset."""

    @property
    def end(self) -> int:
        return self.number * _PER_NUMBER + _END

    def skip_to(self, number: int) -> None:
        if number > self.number:
            self.number, self._waits_told, self._told = number, 0, self._told or set()

    def advance(self, run: Run, pieces: list[Piece], visits: range) -> Iterator[Chunk] | None:
        """Move past the pieces at once. Their values are decoded by whoever goes through them."""
        shown, after = [], self.number
        for piece in pieces:
            if piece.visit not in visits:
                continue
            if piece.body is not None:
                self._shown[piece.token] = piece.visit
                if self._told:
                    self._told.discard((run.id, piece.visit))
            elif not (self._shown.pop(piece.token, None) or piece.first <= self._resumed_at):
                continue
            shown.append((piece, key(run, piece.visit, piece.task)))
        if pieces:
            self.skip_to(pieces[-1].last)
        return _chunks(run.id, shown, after) if shown else None

    def settle(self, run: Run, visits: range | None) -> list[Chunk]:
        """The reader has all that the run has emitted. Tell it of the waits that are new."""
        progress = run.progress
        failed = {each.number for each in progress.failed_step_runs.values()}
        self._shown = {
            token: visit
            for token, visit in self._shown.items()
            if visit in progress.step_runs or visit in failed
        }
        now = [wait for wait in waits(run) if visits is None or wait.visit in visits]
        places = [(run.id, wait.visit) for wait in now]
        if (told := self._told) is None:
            marks = [wait.visit % _PER_WAIT for wait in now]
            count = marks.index(self._last_told) + 1 if self._last_told in marks else 0
            told = {*places[:count]}
        self._told = {*places}
        return [self._waiting(run, wait) for wait in now if (run.id, wait.visit) not in told]

    def _waiting(self, run: Run, wait: Wait) -> Chunk:
        self._waits_told = min(self._waits_told + 1, _MOST_WAITS)
        position = self.number * _PER_NUMBER + self._waits_told * _PER_WAIT + wait.visit % _PER_WAIT
        value = {
            "reason": wait.reason,
            "message": wait.message,
            "shared_budget": wait.shared_budget,
        }
        return Chunk(position, "waiting", wait.step, key(run, wait.visit, wait.task), value)


def _chunks(run_id: str, pieces: list[tuple[Piece, str]], after: int) -> Iterator[Chunk]:
    for piece, task_key in pieces:
        if piece.body is None:
            yield Chunk(piece.last * _PER_NUMBER, "reset", piece.step, task_key, None)
            continue
        try:
            values = reading.decoded(piece.body, piece.last - piece.first + 1)
        except ValueError as error:
            raise DatabaseError(
                f"A chunk of run {run_id} cannot be read: {error}. "
                f"To pass over it, go on after the position {piece.last * _PER_NUMBER}."
            ) from error
        for number, value in enumerate(values, piece.first):
            if number > after:
                yield Chunk(number * _PER_NUMBER, "data", piece.step, task_key, value)
