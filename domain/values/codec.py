"""Users' values as CBOR: plain data, and notes of what an annotation needs to make them again."""

from typing import Any

import cbor2

from ..arguments import described
from ..errors import PayloadError
from . import notes, piecemeal
from .notes import Notes
from .noting import Noting
from .scalars import untagged
from .sizes import MAX_STATE_BYTES, MAX_VALUE_BYTES, check_size
from .walk import Walk


def encode(
    value: object, what: str, *, within: tuple[object, ...] = (), may_be_merged: bool = False
) -> bytes:
    """The bytes of a value, which messages call `what` and place at the path `within`."""
    stored, found = storable_and_notes(value, what, within=within, may_be_merged=may_be_merged)
    return with_notes(_data(stored, what), found, what)


def with_notes(data: bytes, found: Notes | None, what: str) -> bytes:
    if not found:
        return notes.joined(data, b"")
    encoded = notes.noted(data, found)
    check_size(len(encoded), f"{what}, with the notes of its types,", MAX_STATE_BYTES)
    return encoded


def encode_data(value: object, what: str) -> bytes:
    """For a value that will be read with no annotation, and so needs no notes."""
    return notes.joined(cbor_item(value, what), b"")


def cbor_item(value: object, what: str) -> bytes:
    """The data with no footer. Only `decode` may read it: its end could pass for notes."""
    if type(value) is float or (type(value) is str and value.isascii()):  # As most chunks are.
        return _data(value, what)
    return _data(storable(value, what), what)


def _data(stored: Any, what: str) -> bytes:
    encoded = cbor2.dumps(stored)
    check_size(len(encoded), what, MAX_VALUE_BYTES)
    return encoded


def decode(encoded: bytes) -> Any:
    """A fresh copy of an encoded value."""
    try:
        return piecemeal.loads(encoded, untagged)
    except cbor2.CBORError as error:
        raise PayloadError(f"A stored value cannot be read: {error}.") from error


def storable(value: object, what: str) -> Any:
    """The value in types that cbor2 writes without loss."""
    return Walk(what).whole(value, ())


def storable_and_notes(
    value: object, what: str, *, within: tuple[object, ...] = (), may_be_merged: bool
) -> tuple[Any, Notes]:
    """A value that `may_be_merged` into a state needs notes that outlast the record around them."""
    stored = (walk := Walk(what)).whole(value, within)
    if walk.is_plain:
        return stored, {}
    noting = Noting(lambda part: storable(part, what))
    try:
        return stored, (noting.state_notes if may_be_merged else noting.notes)(value, stored)
    except KeyboardInterrupt:
        raise
    except BaseException as error:
        raise PayloadError(f"{what} cannot be stored: it raised {described(error)}.") from error


def is_same(first: bytes, second: bytes) -> bool:
    """Whether two encoded values are equal, in type too, whatever the order of their keys."""
    return first == second or _canonical(first) == _canonical(second)


def _canonical(encoded: bytes) -> bytes:
    return cbor2.dumps(cbor2.loads(encoded), canonical=True)
