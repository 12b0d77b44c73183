"""Converting a user's value to plain data, or saying which part of it cannot be stored."""

import dataclasses
from collections.abc import Collection, Mapping
from enum import Enum
from typing import Any

import cbor2
from pydantic import BaseModel, Secret, SecretBytes, SecretStr

from ..arguments import described, path_step, shown
from ..errors import PayloadError
from . import plain_lists, records
from .scalars import TAGGED_TYPES, tagged
from .sizes import MAX_DEPTH, MAX_VALUE_BYTES, check_size, member_count

_SET_TAG = 258
_CONVERTIBLE = (str, int, float, bytes, set, frozenset)
_FIXED_SIZE_TYPES = (type(None), bool, float)
_PLAIN_CONTAINERS = frozenset({dict, list, set})


class _UnstorableError(Exception):
    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.path: list[object] = []  # Innermost first: it grows as the walk unwinds.


class Walk:
    """One pass that converts a value, and stops as soon as it must be too large."""

    _shortest_skimmed = plain_lists.SHORTEST_WORTH_IT

    def __init__(self, what: str) -> None:
        self.is_plain = True
        """Whether every part was of the type in which it is stored."""
        self._what = what
        self._least_bytes = 0
        self._deepest = 0
        self._open: set[int] = set()
        # A container that is reached twice is converted once, or a few lines of Python could
        # keep the walk busy for minutes. Holding the original keeps its id from being reused.
        self._seen: dict[int, tuple[object, Any, int, int]] = {}

    def whole(self, value: object, within: tuple[object, ...]) -> Any:
        try:
            return self.convert(value, 1)
        except _UnstorableError as refusal:
            path = "".join(map(path_step, [*within, *reversed(refusal.path)])).removeprefix(".")
            path = path if len(path) <= 200 else f"{path[:200]}…"
            message = f"{self._what} cannot be stored: {path or 'it'} {refusal}."
            raise PayloadError(message) from None
        except (PayloadError, KeyboardInterrupt):
            raise
        except BaseException as error:  # A mapping, a property or a serialiser is the user's code.
            message = f"{self._what} cannot be stored: it raised {described(error)}."
            raise PayloadError(message) from error

    def convert(self, value: Any, depth: int) -> Any:
        kind = type(value)
        if kind is str:
            self._grow(len(value))
            if not value.isascii():
                _require_unicode(value)
            return value
        if kind is int:
            if not -24 <= value < 24:
                self._grow(value.bit_length() // 8)
            return value
        if kind is float:
            self._grow(2)
            return value
        if value is None or kind is bool:
            return value
        if kind is bytes:
            self._grow(len(value))
            return value
        if kind in TAGGED_TYPES:
            tag = tagged(value)
            self._grow(len(tag.value))
            return tag
        if isinstance(value, Enum):
            self.is_plain = False
            return self.convert(value.value, depth)
        return self._container(value, depth)

    def _grow(self, size: int) -> None:
        self._least_bytes += size
        if self._least_bytes > MAX_VALUE_BYTES:
            check_size(self._least_bytes, self._what, MAX_VALUE_BYTES)

    def _container(self, value: object, depth: int) -> Any:
        if type(value) is dict and (size := _flat_size(value)):
            self._reach(depth)
            self._grow(size)
            return value.copy()
        identity = id(value)
        if identity in self._open:
            raise _UnstorableError("contains itself (a cycle)")
        if seen := self._seen.get(identity):
            _, converted, size, height = seen
            self._reach(depth + height)
            self._grow(size)
            return converted
        size_before, deepest_before = self._least_bytes, self._deepest
        self._deepest = 0
        self._reach(depth)
        self._open.add(identity)
        converted = self._contents(value, depth + 1)
        self._open.remove(identity)
        size, height = self._least_bytes - size_before, self._deepest - depth
        self._seen[identity] = (value, converted, size, height)
        self._deepest = max(self._deepest, deepest_before)
        return converted

    def _reach(self, depth: int) -> None:
        if depth > MAX_DEPTH:
            raise _UnstorableError(f"is nested deeper than the limit of {MAX_DEPTH}")
        self._deepest = max(self._deepest, depth)

    def _contents(self, value: object, depth: int) -> Any:
        if type(value) not in _PLAIN_CONTAINERS:
            self.is_plain = False
        if isinstance(value, dict):
            return self._mapping(value, depth)
        if (
            type(value) is list
            and len(value) >= self._shortest_skimmed
            and self._skim(value, depth)
        ):
            return value
        if isinstance(value, list | tuple):
            return self._sequence(value, depth)
        if type(value) is set:
            self._grow(len(value))
            members = [self._key(member, "member", depth) for member in value]
            return cbor2.CBORTag(_SET_TAG, sorted(members, key=cbor2.dumps))
        if isinstance(value, BaseModel):
            # A dump copies what is shared, so it could take for ever before it was measured.
            check_size(member_count(value), self._what, MAX_VALUE_BYTES)
            return self.convert(_dump(value), depth - 1)
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            return self._mapping(records.fields_of(value), depth)
        if isinstance(value, Mapping):
            return self._mapping(value, depth)
        raise _UnstorableError(_unsupported(value))

    def _skim(self, values: list[Any], depth: int) -> bool:
        """After one failure it is not tried again, or each list inside would fail in its turn."""
        most = plain_lists.Extent(MAX_VALUE_BYTES - self._least_bytes, MAX_DEPTH + 1 - depth)
        if (found := plain_lists.extent(values, most)) is None:
            self._shortest_skimmed = MAX_VALUE_BYTES
            return False
        self._grow(found.least_bytes)
        self._reach(depth - 1 + found.height)
        return True

    def _sequence(self, values: Collection[Any], depth: int) -> list[Any]:
        self._grow(len(values))
        converted: list[Any] = []
        try:
            for value in values:
                converted.append(self.convert(value, depth))  # noqa: PERF401 (its length is the path)
        except _UnstorableError as refusal:
            refusal.path.append(len(converted))
            raise
        return converted

    def _mapping(self, values: Mapping[Any, Any], depth: int) -> dict[Any, Any]:
        self._grow(2 * len(values))
        converted = {}
        for key, value in values.items():
            stored_key = self._key(key, "key", depth)
            try:
                converted[stored_key] = self.convert(value, depth)
            except _UnstorableError as refusal:
                refusal.path.append(key)
                raise
        if len(converted) < len(values):
            raise _UnstorableError("has two keys that would be stored as one")
        return converted

    def _key(self, key: object, role: str, depth: int) -> Any:
        if type(key) is str and key.isascii():
            self._grow(len(key))
            return key
        try:
            converted = self.convert(key, depth)
        except _UnstorableError as refusal:
            raise _UnstorableError(f"has a {role} that {refusal}") from None
        if isinstance(converted, list | dict):
            raise _UnstorableError(f"has a {type(key).__qualname__} as a {role}: {shown(key)}")
        return converted


def _flat_size(entries: dict[Any, Any]) -> int:
    """The least that a dict takes if it holds only ASCII and small scalars, as most do. Else 0."""
    size = 0
    for key, value in entries.items():
        kind = type(value)
        if type(key) is not str or not key.isascii():
            return 0
        if kind is str and value.isascii():
            size += len(value)
        elif kind not in _FIXED_SIZE_TYPES and (kind is not int or value.bit_length() > 64):
            return 0
        size += 2 + len(key)
    return size


def _require_unicode(text: str) -> None:
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise _UnstorableError(f"is not valid Unicode at character {error.start}") from None


def _dump(model: BaseModel) -> Any:
    try:
        return records.dump(model)
    except (ValueError, TypeError) as error:
        raise _UnstorableError(f"is a model that cannot be dumped ({error})") from None


def _unsupported(value: object) -> str:
    kind = type(value)
    package = kind.__module__.partition(".")[0]
    name = kind.__qualname__ if package == "builtins" else f"{package}.{kind.__qualname__}"
    bases = [base.__name__ for base in _CONVERTIBLE if isinstance(value, base)]
    if isinstance(value, Secret | SecretStr | SecretBytes):
        way_out = (
            "Keep secrets in ctx.deps, or store its get_secret_value(). "
            "A dump as JSON would store stars"
        )
    elif package == "numpy":
        way_out = "Convert it with .item(), or with .tolist() if it is an array"
    elif bases:
        way_out = f"Convert it with {bases[0].removeprefix('frozen')}()"
    else:
        way_out = "Convert it to plain data or, in a model, give its field a serialiser"
    return f"is of the type {name}, which is not supported. {way_out}"
