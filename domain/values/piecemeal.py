"""CBOR a piece at a time. A call into C keeps the GIL, and all other threads wait, until it ends.

These go through a file that is written in Python, so the interpreter can switch at each piece.
"""

import io
from typing import Any

import cbor2

_MOST_BYTES_AT_ONCE = 2**20


class _File(io.BytesIO):
    def read(self, size: int | None = -1, /) -> bytes:
        return super().read(size)

    def write(self, data: Any, /) -> int:
        return super().write(data)


def loads(encoded: bytes, tag_hook: Any = None) -> Any:
    if len(encoded) <= _MOST_BYTES_AT_ONCE:
        return cbor2.loads(encoded, tag_hook=tag_hook)
    return cbor2.load(_File(encoded), tag_hook=tag_hook)


def dumps(value: object) -> bytes:
    cbor2.dump(value, file := _File())
    return file.getvalue()
