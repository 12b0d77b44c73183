"""Run ids are version 7 UUIDs that carry the microsecond of their dispatch, so they sort by it."""

import re
from datetime import UTC, datetime, timedelta
from uuid import UUID, uuid5

from ..arguments import shown
from ..errors import RunNotFoundError

RunId = str | UUID

KEY_TYPES = (int, UUID)
"""What, besides text, a child's `key_field` may hold."""

LOWEST = "00000000-0000-0000-0000-000000000000"
HIGHEST = "ffffffff-ffff-ffff-ffff-ffffffffffff"

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_NAMESPACE = UUID("6d0c1f5e-8b1a-4c67-9a43-52e1b7d90c2f")
_CANONICAL = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


def new_run_id(now: datetime, random_bits: int) -> str:
    """The id of a run dispatched `now`, given 62 random bits."""
    milliseconds, microseconds = divmod(max(to_microseconds(now), 0), 1000)
    text = f"{milliseconds:012x}7{microseconds * 4096 // 1000:03x}{1 << 63 | random_bits:016x}"
    return f"{text[:8]}-{text[8:12]}-{text[12:16]}-{text[16:20]}-{text[20:]}"


def run_id(value: object) -> str:
    if type(value) is str and _CANONICAL.fullmatch(value):
        return value
    try:
        return str(value if isinstance(value, UUID) else UUID(value))  # type: ignore[arg-type]
    except (ValueError, TypeError, AttributeError):
        raise RunNotFoundError(f"There is no run {shown(value)}: a run id is a UUID.") from None


def stream_id(kind: str, name: str) -> str:
    """The stream of something that is known by name, such as a schedule."""
    return str(uuid5(_NAMESPACE, f"{kind}:{name}"))


def to_microseconds(moment: datetime) -> int:
    return (moment - _EPOCH) // _MICROSECOND


def from_microseconds(microseconds: int) -> datetime:
    return _EPOCH + timedelta(0, 0, microseconds)
