"""Counting and joining CBOR values without decoding them (RFC 8949, section 3)."""

from collections.abc import Collection, Mapping
from functools import lru_cache

import cbor2

from . import notes

BYTES, TEXT, ARRAY, MAP = 2, 3, 4, 5

_ARGUMENT_BYTES = {24: 1, 25: 2, 26: 4, 27: 8}


def major_type(encoded: bytes) -> int:
    return encoded[0] >> 5


def head(major: int, length: int) -> bytes:
    """What stands before the contents: an unsigned integer, under another major type."""
    number = cbor2.dumps(length)
    return bytes([number[0] | major << 5]) + number[1:]


def head_size(length: int) -> int:
    return 1 if length < 24 else len(cbor2.dumps(length))


def split(encoded: bytes) -> tuple[int, memoryview]:
    """The length and the contents of a string, an array or a map."""
    info = encoded[0] & 31
    end = 1 + _ARGUMENT_BYTES.get(info, 0)
    length = info if info < 24 else int.from_bytes(encoded[1:end])
    return length, memoryview(encoded)[end : notes.size(encoded)]


def array(items: Collection[bytes]) -> bytes:
    data = b"".join([head(ARRAY, len(items)), *map(notes.data_of, items)])
    return notes.joined(data, _gathered_notes(items))


def mapping(entries: Mapping[str, bytes]) -> bytes:
    parts = [head(MAP, len(entries))]
    for key, value in entries.items():
        parts += (cbor2.dumps(key), notes.data_of(value))
    return notes.joined(b"".join(parts), _gathered_notes(entries.values()))


def _gathered_notes(values: Collection[bytes]) -> bytes:
    found = enumerate(map(notes.encoded_notes, values))
    entries = [cbor2.dumps(at) + each for at, each in found if each]
    return b"".join([head(MAP, len(entries)), *entries]) if entries else b""


@lru_cache(maxsize=1024)
def key_size(key: str) -> int:
    return len(cbor2.dumps(key))


def tail(old: bytes, new: bytes) -> bytes | None:
    """What was added to the end of a string, an array or a map, if that is all that changed.

    Its notes are those that differ, by their positions in the whole.
    """
    major = major_type(old)
    if major != major_type(new) or not BYTES <= major <= MAP:
        return None
    (old_length, old_contents), (new_length, new_contents) = split(old), split(new)
    start = notes.size(new) - len(new_contents)
    if new_length < old_length or not new.startswith(old_contents, start):
        return None
    data = head(major, new_length - old_length) + new_contents[len(old_contents) :]
    return notes.noted(data, notes.changes(old, new))


def extended(old: bytes, added: bytes) -> bytes:
    """The inverse of `tail`. Where two notes have one key, the later holds."""
    before, after = notes.encoded_notes(old), notes.encoded_notes(added)
    both = _concatenated(before, after) if before and after else before or after
    return notes.joined(_concatenated(old, added), both)


def _concatenated(old: bytes, added: bytes) -> bytes:
    (old_length, old_contents), (added_length, added_contents) = split(old), split(added)
    return b"".join(
        [head(major_type(old), old_length + added_length), old_contents, added_contents]
    )
