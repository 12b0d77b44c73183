"""Counting and joining CBOR values without decoding them (RFC 8949, section 3)."""

from collections.abc import Collection, Mapping
from functools import lru_cache

import cbor2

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
    return info if info < 24 else int.from_bytes(encoded[1:end]), memoryview(encoded)[end:]


def array(items: Collection[bytes]) -> bytes:
    return b"".join([head(ARRAY, len(items)), *items])


def mapping(entries: Mapping[str, bytes]) -> bytes:
    parts = [head(MAP, len(entries))]
    for key, value in entries.items():
        parts += (cbor2.dumps(key), value)
    return b"".join(parts)


@lru_cache(maxsize=1024)
def key_size(key: str) -> int:
    return len(cbor2.dumps(key))


def tail(old: bytes, new: bytes) -> bytes | None:
    """What was added to the end of a string, an array or a map, if that is all that changed."""
    major = major_type(old)
    if major != major_type(new) or not BYTES <= major <= MAP or len(new) <= len(old):
        return None
    (old_length, old_contents), (new_length, new_contents) = split(old), split(new)
    if not new.startswith(old_contents, len(new) - len(new_contents)):
        return None
    return head(major, new_length - old_length) + new_contents[len(old_contents) :]


def extended(old: bytes, added: bytes) -> bytes:
    """The inverse of `tail`."""
    (old_length, old_contents), (added_length, added_contents) = split(old), split(added)
    return b"".join(
        [head(major_type(old), old_length + added_length), old_contents, added_contents]
    )
