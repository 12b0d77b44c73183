"""Checks for the names, numbers and durations that callers hand in."""

import reprlib
from collections.abc import Callable, Mapping
from datetime import UTC, date, datetime, timedelta
from traceback import format_exception_only
from types import FunctionType
from typing import TypeVar
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from .errors import ArgumentError

Duration = float | timedelta
Checked = TypeVar("Checked")

MAX_NAME_LENGTH = 255
MAX_SECONDS = timedelta(days=100 * 365).total_seconds()
MAX_COUNT = 2**53  # JSON and both databases hold every integer up to here exactly.
MAX_TAGS = 64
MAX_REASON_LENGTH = 2000

EARLIEST, LATEST = datetime(1970, 1, 1, tzinfo=UTC), datetime(9000, 1, 1, tzinfo=UTC)


class _Short(reprlib.Repr):
    def repr_int(self, x: int, level: int) -> str:
        # Python refuses to write out a number of several thousand digits.
        return "a huge number" if x.bit_length() > 64 else repr(x)

    def repr_timedelta(self, x: timedelta, level: int) -> str:
        return f"a timedelta of {x.total_seconds():,.15g} s"

    def repr_date(self, x: date, level: int) -> str:
        return f"the {type(x).__name__} {x}"

    repr_datetime = repr_date

    def repr_function(self, x: FunctionType, level: int) -> str:
        return f"the function {x.__name__!r}"


def shown(value: object) -> str:
    """A short, printable form of any value, for a message."""
    return repr(value) if isinstance(value, str) and len(value) <= 80 else _Short().repr(value)


def described(error: BaseException) -> str:
    """What a user's validator or serialiser raised, in text that can itself be stored."""
    text = format_exception_only(error)[0].strip()[:300]
    return text.encode(errors="backslashreplace").decode()


def path_step(key: object) -> str:
    """How a message spells the way into a value by this key or index."""
    return f".{key}" if isinstance(key, str) and key.isidentifier() else f"[{shown(key)}]"


def name(value: object, what: str) -> str:
    """Text that both databases can index and compare exactly."""
    if not isinstance(value, str) or not 1 <= len(value) <= MAX_NAME_LENGTH:
        raise ArgumentError(
            f"{what} must be text of 1 to {MAX_NAME_LENGTH} characters, not {shown(value)}."
        )
    if "\0" in value:
        raise ArgumentError(f"{what} must not contain NUL, as {shown(value)} does.")
    try:
        return value.encode().decode()  # Also turns a member of a str enum into plain text.
    except UnicodeEncodeError:
        raise ArgumentError(f"{what} is not valid Unicode: {shown(value)}.") from None


def reason(value: object) -> str:
    if not isinstance(value, str) or len(value) > MAX_REASON_LENGTH:
        raise ArgumentError(
            f"reason must be text of at most {MAX_REASON_LENGTH} characters, not {shown(value)}."
        )
    return value.encode(errors="backslashreplace").decode()


def state_key(value: object, what: str) -> str:
    key = name(value, what)
    if key.startswith("_"):
        raise ArgumentError(f"{what} must not start with '_', as {key!r} does.")
    return key


def count(value: object, what: str, *, least: int = 1, most: int = MAX_COUNT) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or value < least:
        raise ArgumentError(f"{what} must be an int of at least {least}, not {shown(value)}.")
    if value > most:
        raise ArgumentError(f"{what} must be at most {most}, not {shown(value)}.")
    return int(value)


def seconds(value: object, what: str) -> float:
    amount = value.total_seconds() if isinstance(value, timedelta) else value
    if isinstance(amount, bool) or not isinstance(amount, int | float):
        raise ArgumentError(f"{what} must be seconds or a timedelta, not {shown(value)}.")
    if not 0 <= amount <= MAX_SECONDS:
        raise ArgumentError(f"{what} must be between 0 and 100 years, not {shown(value)}.")
    return abs(float(amount))


def positive_seconds(value: object, what: str) -> float:
    amount = seconds(value, what)
    if amount == 0:
        raise ArgumentError(f"{what} must be longer than 0.")
    return amount


def moment(value: object, what: str) -> datetime:
    if not isinstance(value, datetime):
        raise ArgumentError(f"{what} must be a datetime, not {shown(value)}.")
    if value.utcoffset() is None:
        raise ArgumentError(f"{what} must have a time zone, and {value} is naive. Give it tzinfo=.")
    return value


def due_time(value: object, what: str) -> datetime:
    """A time to wait for, as a plain datetime in UTC, so that no clock change can move it."""
    if (at := moment(value, what)) > LATEST:
        raise ArgumentError(f"{what} must be before the year {LATEST.year}, not {at}.")
    return EARLIEST + timedelta(microseconds=max((at - EARLIEST) // timedelta.resolution, 0))


def choice(value: object, what: str, choices: tuple[str, ...]) -> str:
    if value not in choices:
        listed = ", ".join(map(repr, choices))
        raise ArgumentError(f"{what} must be one of {listed}, not {shown(value)}.")
    return choices[choices.index(value)]


def names(values: object, what: str) -> tuple[str, ...]:
    if not isinstance(values, list | tuple | set | frozenset):
        raise ArgumentError(f"{what} must be a list of names, not {shown(values)}.")
    checked = [name(value, f"Each of {what}") for value in values]
    return tuple(checked if isinstance(values, list | tuple) else sorted(checked))


def tags(value: object) -> dict[str, str]:
    if not isinstance(value, Mapping) or len(value) > MAX_TAGS:
        raise ArgumentError(
            f"tags must map text to text, {MAX_TAGS} times at most, not {shown(value)}."
        )
    return {
        name(key, "A tag's name"): "" if text == "" else name(text, f"The tag {key!r}")
        for key, text in value.items()
    }


def time_zone(value: object) -> ZoneInfo:
    key = value.key if isinstance(value, ZoneInfo) else "UTC" if value is UTC else value
    try:
        return ZoneInfo(name(key, "timezone"))
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise ArgumentError(
            f"timezone must be a name such as 'Europe/Paris', not {shown(value)}."
        ) from None


def optional(check: Callable[[object, str], Checked], value: object, what: str) -> Checked | None:
    return None if value is None else check(value, what)


def idempotency_key(value: object) -> str | None:
    return optional(name, value, "The idempotency key")
