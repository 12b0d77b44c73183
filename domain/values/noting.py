"""Taking the notes of a value that is being stored.

A model is validated when it is read, and that need not give the model that was stored: a validator
runs a second time, and a union takes its first member that fits. So it is tried here, while the
original is at hand, and each field that comes back otherwise is noted.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from enum import Enum
from functools import lru_cache
from itertools import chain, starmap
from typing import Any

import cbor2
from pydantic import BaseModel, RootModel, TypeAdapter

from . import records
from .notes import CLASS, EXACT, FACTORIES, KEPT, KEYS, LOST, OMITTED, ROOT, TUPLE, Notes
from .scalars import SCALAR_TYPES, untagged

_ABSENT = object()


class Noting:
    def __init__(self, storable: Callable[[object], Any], *, tries_records: bool = True) -> None:
        self._storable = storable
        self._tries_records = tries_records

    def state_notes(self, value: Any, stored: Any) -> Notes:
        """A state's keys are read and replaced one by one, so each must name its own classes."""
        kind: type = type(value)
        notes = self.notes(value, stored)
        if not records.is_record(kind):
            return notes
        given, classes = records.fields_of(value), Noting(self._storable, tries_records=False)
        for name, (at, part) in _places(value, stored).items():
            is_unnoted = at not in notes and name in given and self._stands_for(part, given[name])
            if is_unnoted and (found := classes.notes(given[name], part)):
                notes[at] = found | {KEPT: records.name_of(kind)}
        return notes

    def notes(self, value: Any, stored: Any) -> Notes:
        """`stored` is what `storable` made of the value."""
        kind: type = type(value)
        if isinstance(value, Enum):
            return {CLASS: records.name_of(kind)}
        if kind in SCALAR_TYPES:
            return {}
        if kind is set:
            return self._keys(sorted(value, key=self._encoded)) if _has_enum(value) else {}
        if isinstance(value, list | tuple):
            notes = self._parts(value, stored)
        elif isinstance(value, dict) or not records.is_record(kind):
            notes = self._parts(value.values(), stored.values())
            notes |= self._keys(value) if _has_enum(value) else {}
        else:
            fields = self._fields(value, stored) if self._tries_records else {}
            return {CLASS: records.names_of(kind)} | fields
        if kind is not list and kind is not dict and (names := _container_names(value)):
            notes[CLASS] = names
        return notes

    def _parts(self, values: Iterable[Any], stored: Iterable[Any]) -> Notes:
        return {
            at: notes
            for at, (value, part) in enumerate(zip(values, stored, strict=True))
            if type(value) not in SCALAR_TYPES and (notes := self.notes(value, part))
        }

    def _keys(self, keys: Iterable[Any]) -> Notes:
        members = ((at, key) for at, key in enumerate(keys) if isinstance(key, Enum))
        return {KEYS: {at: self.notes(key, None) for at, key in members}}

    def _fields(self, record: Any, stored: Any) -> Notes:
        kind: type = type(record)
        given, again = _attributes(record), _validated(kind, stored)
        changed = [name for name in given if not _is_kept(given[name], again.get(name, _ABSENT))]
        if not changed:
            return {}
        notes, owner, places = Notes(), records.names_of(kind), _places(record, stored)
        for name in changed:
            at, part = places.get(name, (None, None))
            if at is not None and self._stands_for(part, given[name]):
                notes[at] = self.notes(given[name], part) | {EXACT: owner}
            elif at is not None and again:
                notes[at] = {LOST: owner}
            elif again and not _is_made_afresh(kind, stored, name, again):
                notes.setdefault(OMITTED, name)
        return notes

    def _stands_for(self, stored: Any, value: Any) -> bool:
        """False if a serialiser has put something else in the value's place."""
        if type(stored) is type(value) and type(value) in SCALAR_TYPES and stored == value:
            return True
        if type(stored) is list and isinstance(value, list | tuple):
            return len(stored) == len(value) and all(map(self._stands_for, stored, value))
        if type(stored) is dict and isinstance(value, Mapping):
            is_alike = self._stands_for([*stored], [*value])
            return is_alike and self._stands_for([*stored.values()], [*value.values()])
        if isinstance(value, RootModel) and self._stands_for(stored, value.root):
            return True
        if type(stored) is dict and records.is_record(type(value)):
            return True  # Its own notes will say which of its fields do not.
        with suppress(Exception):
            return self._encoded(value) == cbor2.dumps(stored)
        return False

    def _encoded(self, value: object) -> bytes:
        return cbor2.dumps(self._storable(value))


def _places(record: object, stored: Any) -> dict[str, tuple[int, Any]]:
    """For each stored field, the key of its notes, and its data."""
    if isinstance(record, RootModel):
        return {"root": (ROOT, stored)}
    entries = stored.items() if isinstance(stored, dict) else ()
    return {name: (at, part) for at, (name, part) in enumerate(entries)}


def _container_names(value: object) -> str | None:
    """None for a subclass that is more than its contents, and so cannot be made from them."""
    kind: type = type(value)
    if isinstance(value, tuple):
        return TUPLE if kind is tuple else f"{records.name_of(kind)} {TUPLE}"
    if isinstance(value, defaultdict):
        factories = (name for name, each in FACTORIES.items() if each is value.default_factory)
        return next((f"{records.name_of(kind)} {name}" for name in factories), None)
    has_attributes = any(vars(base).get("__slots__") for base in kind.__mro__)
    if has_attributes or getattr(value, "__dict__", None) or not isinstance(value, list | dict):
        return None
    return records.name_of(kind)


def _has_enum(keys: Iterable[Any]) -> bool:
    return not SCALAR_TYPES.issuperset(map(type, keys))


def _attributes(record: Any) -> dict[str, Any]:
    private = record.__pydantic_private__ if BaseModel in type(record).__mro__ else None
    return records.fields_of(record) | (private or {})


def _validated(kind: type, stored: Any) -> dict[str, Any]:
    """The attributes that a reader would get. Empty if the reader would be refused."""
    with suppress(Exception, SystemExit):
        if adapter := _adapter(kind):
            data = cbor2.loads(cbor2.dumps(stored), tag_hook=untagged)
            return _attributes(adapter.validate_python(data, strict=False, by_name=True))
    return {}


@lru_cache(maxsize=1024)
def _adapter(kind: type) -> TypeAdapter[Any] | None:
    """None for a dataclass that pydantic cannot describe. It can still be stored."""
    with suppress(Exception):
        return TypeAdapter(kind)
    return None


def _is_made_afresh(kind: type, stored: Any, name: str, first: dict[str, Any]) -> bool:
    """As a lock or a client is. No copy of the record was ever meant to share it."""
    with suppress(ValueError):
        return name in first and bool(first[name] != _validated(kind, stored).get(name, _ABSENT))
    return True


def _is_kept(given: object, found: object) -> bool:
    with suppress(Exception):
        return _is_same(given, found)
    return False


def _is_same(given: Any, found: Any) -> bool:
    kind = type(given)
    if kind is not type(found):
        return kind is int and type(found) is float and given == found
    if kind in SCALAR_TYPES:
        return bool(given == found or (given != given and found != found))
    if given is found:
        return True
    if records.is_record(kind):
        given, found = _attributes(given), _attributes(found)
        return given.keys() == found.keys() and all(
            map(_is_same, given.values(), map(found.get, given))
        )
    if isinstance(given, Mapping):
        keys, values = (
            zip(given, found, strict=False),
            zip(given.values(), found.values(), strict=False),
        )
        return len(given) == len(found) and all(starmap(_is_same, chain(keys, values)))
    if isinstance(given, list | tuple):
        return len(given) == len(found) and all(map(_is_same, given, found))
    if kind is set:
        return {(type(each), each) for each in given} == {(type(each), each) for each in found}
    if any("__eq__" in vars(base) for base in kind.__mro__[:-1]):
        with suppress(ValueError):  # An array has no single answer.
            return bool(given == found)
    return _is_same(given.__reduce_ex__(2), found.__reduce_ex__(2))  # What a copy is made from.
