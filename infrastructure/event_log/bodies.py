"""How events, snapshots and inbox commands are stored: a CBOR array, then its CRC-32 as CBOR too.

Neither database checks its pages by default, and a flipped bit is mostly still valid CBOR: it would
change an amount or a user's value unnoticed.
"""

import struct
import zlib
from collections.abc import Callable, Sequence
from typing import Any

import cbor2

from ...domain.values import piecemeal
from ..database.cipher import Locked

_CHECKSUM = struct.Struct(">BI")
_FOUR_BYTE_INTEGER = 0x1A


def pack(parts: Sequence[object], dumps: Callable[[object], bytes] = cbor2.dumps) -> bytes:
    contents = dumps(parts)
    # Unlike `+`, a long join lets other threads run.
    return b"".join((contents, _CHECKSUM.pack(_FOUR_BYTE_INTEGER, zlib.crc32(contents))))


def unpack(body: bytes) -> Any:
    """Raises `ValueError` if the body is not as it was packed."""
    if isinstance(body, Locked):
        raise ValueError(body.reason)
    contents = body[: -_CHECKSUM.size] if type(body) is bytes else b""
    if not contents or not body.endswith(_CHECKSUM.pack(_FOUR_BYTE_INTEGER, zlib.crc32(contents))):
        raise ValueError("its bytes do not match their checksum")
    try:
        parts = piecemeal.loads(contents)
    except cbor2.CBORError as error:
        raise ValueError(error) from error
    if type(parts) is not list or not parts:
        raise ValueError("it is not a list of parts")
    return parts
