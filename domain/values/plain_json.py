"""Values as ordinary JSON, for people and scripts. The stored CBOR remains the exact form."""

import base64
import math
from datetime import date, time, timedelta
from typing import Any

_MAX_NUMBER_BITS = 14_000  # Python refuses to write an int of more than 4,300 decimal digits.


def plain_json(value: object) -> Any:
    """What JSON has no type for becomes text, except a set (a list) and a duration (seconds)."""
    match value:
        case None | bool():
            return value
        case int():
            return value if value.bit_length() <= _MAX_NUMBER_BITS else hex(value)
        case float():
            return value if math.isfinite(value) else str(value)
        case dict():
            return {str(plain_json(key)): plain_json(item) for key, item in value.items()}
        case list() | tuple():
            return [plain_json(item) for item in value]
        case set():
            return sorted(map(plain_json, value), key=repr)
        case bytes():
            return base64.b64encode(value).decode()
        case date() | time():
            return value.isoformat()
        case timedelta():
            return value.total_seconds()
        case _:
            return str(value)
