"""CBOR tags for the scalars that the standard tags would change or refuse.

Each tag holds text, so that it can be a key or a member of a set. The numbers are part of the
stored format.
"""

from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any, NamedTuple, TypeVar
from uuid import UUID
from zoneinfo import ZoneInfo

from cbor2 import CBORTag

Moment = TypeVar("Moment", datetime, time)


def _write_moment(moment: datetime | time) -> str:
    """ISO 8601, then the fold, then the zone's name, which stands in for the offset."""
    zone = moment.tzinfo.key if isinstance(moment.tzinfo, ZoneInfo) else None
    iso = (moment.replace(tzinfo=None) if zone else moment).isoformat()
    return f"{iso} {moment.fold} {zone or ''}"


def _read_moment(kind: type[Moment], text: str) -> Moment:
    iso, fold, zone = text.split(" ", 2)
    moment = kind.fromisoformat(iso).replace(fold=int(fold))
    return moment.replace(tzinfo=ZoneInfo(zone)) if zone else moment


class _Scalar(NamedTuple):
    tag: int
    write: Callable[[Any], str]
    read: Callable[[str], Any]


_SCALARS: dict[type, _Scalar] = {
    Decimal: _Scalar(52001, str, Decimal),
    UUID: _Scalar(52002, lambda value: value.hex, UUID),
    date: _Scalar(52003, date.isoformat, date.fromisoformat),
    time: _Scalar(52004, _write_moment, lambda text: _read_moment(time, text)),
    datetime: _Scalar(52005, _write_moment, lambda text: _read_moment(datetime, text)),
    timedelta: _Scalar(
        52006,
        lambda value: f"{value.days} {value.seconds} {value.microseconds}",
        lambda text: timedelta(*map(int, text.split())),
    ),
}
_READERS = {scalar.tag: scalar.read for scalar in _SCALARS.values()}

TAGGED_TYPES = frozenset(_SCALARS)
SCALAR_TYPES = TAGGED_TYPES | {str, int, float, bool, bytes, type(None)}


def tagged(value: object) -> CBORTag:
    scalar = _SCALARS[type(value)]
    return CBORTag(scalar.tag, scalar.write(value))


def untagged(tag: CBORTag, _immutable: bool) -> Any:
    return _READERS[tag.tag](tag.value)
