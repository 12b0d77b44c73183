"""What plain data does not say about a value: its classes, and the fields that validation changes.

Notes are a tree beside the data. In each node, a position from 0 leads to the notes of that element
or entry, and the keys below describe the value itself. They are part of the stored format.

An encoded value that has notes is a CBOR sequence: the data, the notes, and a footer with their
length. So whoever reads only the data finds it as it would be without them. A name in a note is
only ever compared with classes that are already loaded.
"""

from typing import Any

import cbor2

Notes = dict[int, Any]

CLASS = -1
"""The names of the value's class and then of its bases, with spaces between."""
EXACT = -2
"""The names of the class of which this is a field, and whose validation would change it."""
LOST = -3
"""The names of the class of which this is a field, and whose serialiser did not keep its value."""
OMITTED = -4
"""A field that is not stored, and that validation does not bring back."""
OWNER = -5
"""On the first key that a model put into a state: the notes of that model itself."""
KEYS = -6
"""The notes of a mapping's keys, or of a set's members in their stored order."""
ROOT = -7
"""The notes of a root model's value."""
KEPT = -8
"""The name of the class of which this is a field, and whose validation needs no help with it."""

TUPLE = "()"
"""The name of the class `tuple`."""
FACTORIES: dict[str, Any] = {
    f"{kind.__name__}()": kind for kind in (list, set, dict, int, float, str)
}
"""The last name of a `defaultdict` is one of these."""

_TEXTS = (CLASS, EXACT, LOST, OMITTED, KEPT)
_MARK = b"\xf8notes\xff\x01"
_FOOTER_SIZE = 1 + 4 + len(_MARK)
_FOOTER_HEAD = bytes([0x40 + _FOOTER_SIZE - 1])


def size(encoded: bytes) -> int:
    """The size of the data. Budgets do not count the notes."""
    if not encoded.endswith(_MARK):
        return len(encoded)
    return len(encoded) - _FOOTER_SIZE - int.from_bytes(encoded[1 - _FOOTER_SIZE : -len(_MARK)])


def data_of(encoded: bytes) -> bytes:
    return encoded[: size(encoded)]


def encoded_notes(encoded: bytes) -> bytes:
    return encoded[size(encoded) : -_FOOTER_SIZE] if encoded.endswith(_MARK) else b""


def notes_of(encoded: bytes) -> Notes:
    return cbor2.loads(found) if (found := encoded_notes(encoded)) else {}


def joined(data: bytes, notes: bytes) -> bytes:
    """Data that happens to end like a footer gets a real one."""
    if not (notes or data.endswith(_MARK)):
        return data
    return b"".join([data, notes, _FOOTER_HEAD, len(notes).to_bytes(4), _MARK])


def noted(data: bytes, notes: Notes | None) -> bytes:
    return joined(data, cbor2.dumps(notes) if notes else b"")


def changes(before: bytes, after: bytes) -> Notes:
    """For a value that kept its contents. What was handed back as plain data keeps its notes."""
    old, new = notes_of(before), notes_of(after)
    if not new and size(before) == size(after):
        return {}
    outdated = (key for key, note in old.items() if note and (key < 0 or CLASS in new))
    cleared = {key: None for key in outdated if key not in new}
    return cleared | {key: note for key, note in new.items() if old.get(key) != note}


def changes_nothing(old: bytes, new: bytes) -> bool:
    """Whether the data is the same, and the new notes add nothing to the old."""
    is_noted = old.endswith(_MARK) or new.endswith(_MARK)
    return (
        is_noted
        and size(old) == size(new)
        and data_of(old) == data_of(new)
        and not changes(old, new)
    )


def has_subclass(notes: Notes) -> bool:
    """Whether any part is of a class that derives from another record."""
    parts = (note for note in notes.values() if type(note) is dict)
    return (notes.get(CLASS) or "").count("#") > 1 or any(map(has_subclass, parts))


def is_well_formed(notes: object) -> bool:
    return type(notes) is dict and all(
        type(key) is int
        and (note is None or (type(note) is str if key in _TEXTS else is_well_formed(note)))
        for key, note in notes.items()
    )
