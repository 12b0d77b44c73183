"""A run's public state, kept as encoded bytes per key.

That way a change costs what it touches, its size is always known, and no handler can reach it.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, Self

import cbor2

from ..arguments import shown
from ..errors import PayloadError
from . import cbor, codec, deltas, notes, sizes
from .deltas import Delta
from .notes import CLASS, OMITTED, OWNER, ROOT, Notes

END = "__end__"
"""The `_next_step` that finishes the run."""

_SMALLEST_WORTH_EXTENDING = 32
_MOST_BYTES_PER_CHARACTER = 4
_MOST_HEAD_BYTES = 9
_MOST_KEYS_COMPARED = 256


@dataclass(slots=True)
class Update:
    """What a step asks for: keys to set, keys to remove, and where to go next."""

    put: dict[str, bytes] = field(default_factory=dict)
    drop: tuple[str, ...] = ()
    next_step: str | None = None

    @classmethod
    def of_data(cls, data: object, what: str, found: Notes | None = None) -> Self:
        """Read an initial state or a merged signal. Data from outside may not steer a run.

        Data that has been stored before comes with the notes that were `found` beside it.
        """
        return cls(_encode_entries(*_entries(data, what, found), what))

    @classmethod
    def of_result(cls, result: object, what: str, found: Notes | None = None) -> Self:
        """Read what a step's handler returned."""
        entries, by_key = _entries(result, what, found)
        if "_next_step" not in entries and "_drop" not in entries:
            return cls(_encode_entries(entries, by_key, what))
        next_step, drop = entries.pop("_next_step", None), entries.pop("_drop", [])
        if next_step is not None and not isinstance(next_step, str):
            raise PayloadError(f"{what} has a _next_step that is not a name: {_shown(next_step)}.")
        if not isinstance(drop, list) or not all(isinstance(key, str) for key in drop):
            raise PayloadError(f"{what} has a _drop that is not a list of keys: {_shown(drop)}.")
        return cls(_encode_entries(entries, by_key, what), tuple(dict.fromkeys(drop)), next_step)


def _shown(storable: object) -> str:
    return shown(codec.decode(cbor2.dumps(storable)))


def _entries(
    data: object, what: str, found: Notes | None
) -> tuple[dict[Any, Any], dict[Any, Notes]]:
    """The entries, and the notes of each."""
    if data is None:
        return {}, {}
    entries, taken = codec.storable_and_notes(data, what, may_be_merged=True)
    if not isinstance(entries, dict):
        raise PayloadError(f"{what} must be a mapping, a model or None, not {type(data).__name__}.")
    if not (found := found or taken):
        return entries, {}
    parts = found.get(ROOT) or found
    by_key = {key: parts.get(at) or {} for at, key in enumerate(entries)}
    if entries and (own := {key: found[key] for key in (CLASS, OMITTED) if found.get(key)}):
        first = next(iter(entries))
        by_key[first] = by_key[first] | {OWNER: own}
    return entries, by_key


def _encode_entries(
    entries: dict[Any, Any], by_key: dict[Any, Notes], what: str
) -> dict[str, bytes]:
    encoded, size = {}, cbor.head_size(len(entries))
    for key, value in entries.items():
        if not isinstance(key, str):
            raise PayloadError(f"{what} has a top-level key that is not text: {_shown(key)}.")
        if key.startswith("_"):
            raise PayloadError(f"{what} has the key {shown(key)}; a leading '_' is reserved.")
        data = cbor2.dumps(value)
        encoded[key] = codec.with_notes(data, by_key.get(key), what)
        size += cbor.key_size(key) + len(data)
    sizes.check_size(size, what, sizes.MAX_VALUE_BYTES)
    return encoded


@dataclass(frozen=True, slots=True)
class State:
    """Never changed in place, so that a handler's thread can read one while the run moves on."""

    entries: dict[str, bytes] = field(default_factory=dict)
    contents_size: int = 0

    @property
    def size(self) -> int:
        return cbor.head_size(len(self.entries)) + self.contents_size

    def encoded(self) -> bytes:
        return cbor.mapping(self.entries)

    def decoded(self) -> dict[str, Any]:
        return {key: codec.decode(value) for key, value in self.entries.items()}

    def notes(self) -> Notes:
        found = enumerate(map(notes.notes_of, self.entries.values()))
        return {at: each for at, each in found if each}

    def get(self, key: str) -> Any:
        return codec.decode(self.entries[key]) if key in self.entries else None

    def difference(self, update: Update) -> tuple[dict[str, bytes], dict[str, bytes]]:
        """The values that an update really replaces, and the tails of those that only grew."""
        put, extend = {}, {}
        for key, new in update.put.items():
            old = self.entries.get(key, b"")
            if new == old or key in update.drop or notes.changes_nothing(old, new):
                continue
            is_worth_it = len(old) >= _SMALLEST_WORTH_EXTENDING or notes.encoded_notes(old)
            if is_worth_it and (tail := cbor.tail(old, new)):
                extend[key] = tail
            else:
                put[key] = new
        return put, extend

    def deltas_for(self, put: dict[str, bytes]) -> dict[str, Delta] | None:
        """For those of the values that are much like the ones they replace."""
        found = {}
        for key, new in put.items():
            if len(new) >= deltas.SMALLEST_WORTH_IT and (
                delta := deltas.between(self.entries.get(key, b""), new)
            ):
                found[key] = delta
        return found or None

    def delta_from_any(self, new: bytes) -> dict[str, Delta] | None:
        """From the value that is most like this one, under that value's key."""
        if len(new) < deltas.SMALLEST_WORTH_IT:
            return None
        found = deltas.from_likeliest(islice(self.entries.items(), _MOST_KEYS_COMPARED), new)
        return found and dict([found])

    def changed(
        self, put: dict[str, bytes], extend: dict[str, bytes], drop: Iterable[str]
    ) -> "State":
        entries, size = self.entries.copy(), self.contents_size
        if extend:
            put = put | {key: cbor.extended(entries[key], tail) for key, tail in extend.items()}
        for key, value in put.items():
            if key in entries:
                size += notes.size(value) - notes.size(entries[key])
            else:
                size += _entry_size(key, value)
            entries[key] = value
        for key in drop:
            if key in entries:
                size -= _entry_size(key, entries.pop(key))
        return State(entries, size)

    def size_with(self, measured: dict[str, int], drop: Iterable[str] = ()) -> int:
        """The size that the state would have with values of these sizes under these keys."""
        entries, count, size = self.entries, len(self.entries), self.contents_size
        dropped = set(drop)
        for key in dropped:
            if key in entries:
                count, size = count - 1, size - _entry_size(key, entries[key])
        for key, new in measured.items():
            if key in dropped:
                continue
            if key in entries:
                size += new - notes.size(entries[key])
            else:
                count, size = count + 1, size + cbor.key_size(key) + new
        return cbor.head_size(count) + size

    def size_bound(self, update: Update) -> int:
        """At least `size_after`, and far quicker to find."""
        put = update.put
        keys = _MOST_BYTES_PER_CHARACTER * sum(map(len, put)) + _MOST_HEAD_BYTES * (len(put) + 1)
        return self.contents_size + keys + sum(map(len, put.values()))

    def size_after(self, update: Update) -> int:
        measured = {key: notes.size(value) for key, value in update.put.items()}
        return self.size_with(measured, update.drop)


def _entry_size(key: str, value: bytes) -> int:
    return cbor.key_size(key) + notes.size(value)
