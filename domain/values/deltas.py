"""An encoded value, told by how it differs from an earlier one.

This works on the bytes, so it serves a list that grows at any depth, inside any class.
"""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple, TypeVar

from . import cbor, notes

SMALLEST_WORTH_IT = 512

_SHORTEST_COPY = 24
_BYTES_PER_COPY = 10
_MOST_SEARCHES = 400
_LONGEST_PROBE = 4096
_PROBE_SLACK = 512
_MOST_COMPARED = 64

Name = TypeVar("Name")

Piece = bytes | tuple[int, int]
"""New bytes, or the start and the end of some of the earlier ones."""


class Delta(NamedTuple):
    """It is part of the stored format."""

    pieces: tuple[Piece, ...]
    size: int
    length: int
    """The new value's size and its number of elements, for readers that lack the earlier one."""
    visit: int = 0
    """For a result in code: the step whose result is the earlier value."""

    def applied_to(self, old: bytes) -> bytes:
        view = memoryview(old)
        return b"".join([p if isinstance(p, bytes) else view[p[0] : p[1]] for p in self.pieces])


def between(old: bytes, new: bytes) -> Delta | None:
    """None unless it takes less than half the room of the new value."""
    if len(new) < SMALLEST_WORTH_IT or 2 * len(old) < len(new):
        return None
    pieces = tuple(_Search(old, new).pieces(0, len(old), 0, len(new)))
    if 2 * sum(len(p) if isinstance(p, bytes) else _BYTES_PER_COPY for p in pieces) > len(new):
        return None
    return Delta(pieces, notes.size(new), cbor.split(new)[0])


def from_likeliest(earlier: Iterable[tuple[Name, bytes]], new: bytes) -> tuple[Name, Delta] | None:
    """The more there is to save, the more of the earlier values it compares."""
    size, most_alike, best = len(new), 0.0, None
    of_its_size = ((name, old) for name, old in earlier if size // 2 <= len(old) <= 2 * size)
    for name, old in islice(of_its_size, min(size // SMALLEST_WORTH_IT, _MOST_COMPARED)):
        if (alike := likeness(old, new)) > most_alike:
            most_alike, best = alike, (name, old)
        if most_alike == 1:
            break
    return (best[0], delta) if best and (delta := between(best[1], new)) else None


def likeness(old: bytes, new: bytes) -> float:
    """From 0 to 1, by samples: how much of the old value is at about its place in the new."""
    length, slack = min(len(old) // 8, _LONGEST_PROBE), abs(len(new) - len(old)) + _PROBE_SLACK
    starts = [len(old) * eighths // 8 for eighths in (1, 3, 5, 6)]
    return sum(
        new.find(old[at : at + length], max(at - slack, 0), at + length + slack) >= 0
        for at in starts
    ) / len(starts)


class _Search:
    """Find a long stretch that both have, and do the same before it and after it.

    Messages resemble each other, so a short stretch would often be found in the wrong one.
    """

    def __init__(self, old: bytes, new: bytes) -> None:
        self._old, self._new = old, new
        self._searches_left = _MOST_SEARCHES

    def pieces(self, start: int, end: int, new_start: int, new_end: int) -> Iterator[Piece]:
        if found := self._shared(start, end, new_start, new_end):
            at, new_at = found
            before = self._agreement(at, new_at, min(at - start, new_at - new_start), -1)
            after = self._agreement(at, new_at, min(end - at, new_end - new_at), 1)
            yield from self.pieces(start, at - before, new_start, new_at - before)
            yield at - before, at + after
            yield from self.pieces(at + after, end, new_at + after, new_end)
        elif new_start < new_end:
            yield self._new[new_start:new_end]

    def _shared(self, start: int, end: int, new_start: int, new_end: int) -> tuple[int, int] | None:
        span = end - start
        for share in (4, 16, 64, 256):
            length = min(max(span // share, _SHORTEST_COPY), (new_end - new_start) // 2)
            if not _SHORTEST_COPY <= length <= span:
                break
            for eighths in (1, 4, 7):
                if self._searches_left == 0:
                    return None
                self._searches_left -= 1
                at = start + (span - length) * eighths // 8
                sought, near = self._old[at : at + length], new_start + at - start - _SHORTEST_COPY
                for lowest in (max(near, new_start), new_start)[: 1 + (near > new_start)]:
                    if (new_at := self._new.find(sought, lowest, new_end)) >= 0:
                        return at, new_at
            if length == _SHORTEST_COPY:
                break
        return None

    def _agreement(self, at: int, new_at: int, most: int, direction: int) -> int:
        """For how many bytes the two are the same, forwards or backwards from these places."""
        old, agreed, stride = memoryview(self._old), 0, most
        while stride:
            offset = agreed if direction > 0 else -agreed - stride
            if self._new.startswith(old[at + offset : at + offset + stride], new_at + offset):
                agreed += stride
                stride = min(stride, most - agreed)
            else:
                stride //= 2
        return agreed
