"""Making a stored value again, from its data, its notes and the annotation that asks for it.

Validators judge a model each time that it is read. What they would change in a model that had
already been through them is put back afterwards. A class is looked for only among those that the
annotation names, and their subclasses, so nothing is ever imported.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from enum import Enum
from functools import lru_cache
from types import NoneType
from typing import Any

from pydantic import BaseModel, RootModel, TypeAdapter

from ...domain.errors import PayloadError
from ...domain.values import codec, records
from ...domain.values.notes import (
    CLASS,
    EXACT,
    FACTORIES,
    KEPT,
    KEYS,
    LOST,
    OMITTED,
    OWNER,
    ROOT,
    TUPLE,
    Notes,
)
from ...domain.values.scalars import SCALAR_TYPES
from . import validation
from .expected import Expected, Option, expected, fits
from .validation import Path

_MUST_ACCEPT_ITSELF = "A model is validated each time it is read, so it must accept its own fields."


class Restoring:
    """One reading of one value."""

    def __init__(self, what: str, misfit: str) -> None:
        self._what = what
        self._misfit = misfit
        self._settled: list[tuple[Any, str, Any]] = []
        self._found: dict[tuple[str, Expected], Option | None] = {}

    def value(self, data: Any, notes: Notes, options: Expected, path: Path, is_final: bool) -> Any:
        """Unless it `is_final`, validation follows, and is left whatever it would get right."""
        if not _describes_contents(notes) or all(option.is_anything for option in options):
            return data
        names = (notes.get(CLASS) or "").split()
        chosen = self._find(names, data, options, path) if names else None
        is_sole = chosen is not None and _is_sole(chosen, options)
        is_simple = not _describes_contents({at: notes[at] for at in notes if at != CLASS})
        if chosen and issubclass(chosen.kind, Enum):
            is_left = is_sole and not is_final and type(data) in SCALAR_TYPES
            return data if is_left else _member(chosen.kind, data)
        if is_sole and is_simple and not is_final:
            return data
        if chosen and chosen.is_record:
            self._require_stored(chosen.kind, data, notes, path)
            return self._record(chosen, data, notes, path, is_final)
        if isinstance(data, dict) and (
            merged := self._merged(data, notes, options, path, is_final)
        ):
            return merged[0]
        if chosen and not is_sole:
            is_final = True  # Or validation would choose again, by contents that it had to coerce.
        contents = self._contents(data, notes, (chosen,) if chosen else options, path, is_final)
        if not chosen and is_final and TUPLE in names and _keeps_tuples(options, path):
            return tuple(contents)
        return _container(chosen.kind, contents, names) if chosen else contents

    def finish(self) -> None:
        """Pydantic runs a model's own validators again whenever it is given the model."""
        for record, name, value in self._settled:
            records.set_field(record, name, value)

    def _contents(
        self, data: Any, notes: Notes, options: Expected, path: Path, is_final: bool
    ) -> Any:
        def part(value: Any, at: int, step: object, allowed: Iterator[Expected]) -> Any:
            return self.value(value, notes[at], sum(allowed, ()), (*path, step), is_final)

        if type(data) is list:
            return [
                part(each, at, at, (option.element(at) for option in options))
                if notes.get(at)
                else each
                for at, each in enumerate(data)
            ]
        if type(data) is set:
            members = sorted(data, key=lambda member: codec.cbor_item(member, self._what))
            allowed = sum((option.element(0) for option in options), ())
            return set(self._keys(members, notes, allowed, path))
        if isinstance(data, dict):
            entries = data if not path else dict(data)  # A lazy state must stay lazy.
            for at, key in enumerate(data):
                if _describes_contents(notes.get(at)):
                    entries[key] = part(data[key], at, key, (each.entry(key) for each in options))
            if not notes.get(KEYS):
                return entries
            keys = self._keys([*data], notes, sum((each.key() for each in options), ()), path)
            return dict(zip(keys, entries.values(), strict=True))
        return data

    def _keys(self, keys: list[Any], notes: Notes, options: Expected, path: Path) -> list[Any]:
        for at, note in (notes.get(KEYS) or {}).items():
            keys[at] = self.value(keys[at], note, options, path, is_final=True)
        return keys

    def _record(self, option: Option, data: Any, notes: Notes, path: Path, is_final: bool) -> Any:
        kind, adapter = option.kind, _adapter(option.hint, self._what)
        if issubclass(kind, RootModel):
            parts, places = {"root": data}, {"root": notes.get(ROOT, notes) or {}}
        else:
            parts = dict(dict.items(data)) if isinstance(data, dict) else {}
            places = {name: notes[at] for at, name in enumerate(parts) if notes.get(at)}
        exact, odd = {}, {}
        for name, note in _not_kept_by(kind, places):
            allowed, is_exact = option.entry(name), _is_of(kind, note.get(EXACT))
            value = parts[name] = self.value(parts[name], note, allowed, (*path, name), is_exact)
            if is_exact and fits(value, allowed, is_strict=False):
                exact[name], parts[name] = value, _containers_copied(value)
            elif is_exact and type(value) in SCALAR_TYPES:
                odd[name] = value
        given = parts["root"] if issubclass(kind, RootModel) else parts or data
        try:
            record = validation.validated(adapter, given, self._misfit, path)
        except PayloadError as error:
            if not (exact or odd):
                raise
            raise PayloadError(f"{error} {_MUST_ACCEPT_ITSELF}") from error.__cause__
        for name, value in records.fields_of(record).items() if isinstance(record, kind) else ():
            # A field of another type than it declares is coerced, unless its validator made it so.
            if name in odd and type(odd[name]) is type(value):
                exact[name] = odd[name]
            if is_final or name in exact:
                self._settle(record, name, exact.get(name, value))
        return record

    def _settle(self, record: object, name: str, value: object) -> None:
        records.set_field(record, name, _containers_copied(value))
        self._settled.append((record, name, value))

    def _merged(
        self, data: Any, notes: Notes, options: Expected, path: Path, is_final: bool
    ) -> list[Any]:
        """The record to read a state as, if a model was merged into it."""
        for owner, own in self._owners(notes, options, path):
            if any(_keys_used(each, data) > _keys_used(owner, data) for each in options):
                continue  # Later steps have added the keys of another member of the union.
            self._require_stored(owner.kind, data, notes | own, path)
            try:
                return [self._record(owner, data, notes | own, path, is_final)]
            except PayloadError:  # Later steps may have made it another member, or just the base.
                if _is_sole(owner, options):
                    raise
        return []

    def _owners(
        self, notes: Notes, options: Expected, path: Path
    ) -> Iterator[tuple[Option, Notes]]:
        """The classes to read a state as, given the models whose fields were merged into it."""
        parts = [note for at, note in notes.items() if at >= 0 and note]
        for own in reversed([note[OWNER] for note in parts if note.get(OWNER)]):
            found = self._find((own.get(CLASS) or "").split(), None, options, path)
            if found and found.is_record:
                yield found, own
        for name in dict.fromkeys(note.get(EXACT) or note.get(LOST) for note in parts):
            yield from (
                (each, {}) for each in options if each.is_record and _is_of(each.kind, name)
            )

    def _find(self, names: list[str], data: Any, options: Expected, path: Path) -> Option | None:
        """The value's class, or else the nearest of its bases, if that has room for the data."""
        for name in names:
            if (name, options) not in self._found:
                self._found[name, options] = _option_named(name, options)
            if found := self._found[name, options]:
                if name != names[0] and isinstance(data, dict) and (key := _left_out(found, data)):
                    raise PayloadError(
                        f"{self._what} cannot come back as it was given: "
                        f"{validation.shown_path((*path, key))} is a field of the subclass "
                        f"{records.bare(names[0])}, which this process has not loaded. "
                        "Define it at the top of a module that the app imports."
                    )
                return found
        return None

    def _require_stored(self, kind: type, data: Any, notes: Notes, path: Path) -> None:
        places = [(ROOT, "root"), *(enumerate(data) if isinstance(data, dict) else ())]
        lost = [name for at, name in places if _is_of(kind, (notes.get(at) or {}).get(LOST))]
        if lost:
            name, reason = lost[0], "its validator does not undo its serialiser"
        elif (name := notes.get(OMITTED)) and not (isinstance(data, dict) and name in data):
            reason = "it is private or excluded"
        else:
            return
        raise PayloadError(
            f"{self._what} cannot come back as it was given: "
            f"{validation.shown_path((*path, name))} of {kind.__name__} was not stored, "
            f"because {reason}. Make it an ordinary field, or give the model's model_dump()."
        )


def _describes_contents(notes: Notes | None) -> bool:
    """The other notes are for the record that the value is a field of."""
    return notes is not None and not notes.keys() <= {EXACT, LOST, OWNER}


def _option_named(name: str, options: Expected) -> Option | None:
    if name == TUPLE:
        tuples = [option for option in options if option.kind is tuple]
        return tuples[0] if len(tuples) == 1 else None
    namesake, bare = None, records.bare(name)
    for option in options:
        for kind in _classes(option):
            if records.bare(own := records.name_of(kind)) == bare:
                found = option if kind is option.kind else expected(kind)[0]
                if own == name:
                    return found
                namesake = namesake or found
    return namesake


def _classes(option: Option) -> Iterator[type]:
    if option.is_literal:
        yield from (type(each) for each in option.hint.__args__ if isinstance(each, Enum))
        return
    waiting = [option.kind]
    while waiting:
        yield (kind := waiting.pop())  # Of two definitions of one class, the later comes first.
        if not option.is_standard:
            waiting += type.__subclasses__(kind)


def _keys_used(option: Option, data: dict[Any, Any]) -> int:
    return sum(name in data for name in option.fields)


def _is_sole(chosen: Option, options: Expected) -> bool:
    return all(option is chosen or option.kind is NoneType for option in options)


def _is_of(kind: type, names: str | None) -> bool:
    """Whether the class is the one named, or shares its validators as a base or a subclass."""
    if not names:
        return False
    ours, theirs = ([*map(records.bare, each.split())] for each in (records.names_of(kind), names))
    return theirs[0] in ours or ours[0] in theirs


def _not_kept_by(kind: type, places: dict[str, Notes]) -> Iterator[tuple[str, Notes]]:
    own = records.bare(records.name_of(kind))
    return (each for each in places.items() if records.bare(each[1].get(KEPT) or "") != own)


def _left_out(option: Option, data: dict[Any, Any]) -> object:
    kind = option.kind
    if issubclass(kind, BaseModel) and kind.model_config.get("extra") == "allow":
        return None
    return (
        None
        if issubclass(kind, RootModel)
        else next((k for k in data if k not in option.fields), None)
    )


def _keeps_tuples(options: Expected, path: Path) -> bool:
    return any(issubclass(each.kind, tuple) or (path and each.kind is Sequence) for each in options)


def _member(kind: type[Enum], data: Any) -> Any:
    with suppress(ValueError, TypeError):
        return kind(data)
    stored = codec.cbor_item(data, "A member")  # Its value is a tuple, or is stored otherwise.
    return next((each for each in kind if codec.cbor_item(each, "A member") == stored), data)


def _container(kind: Any, contents: Any, names: list[str]) -> Any:
    """No constructor is called, since a subclass's may take anything."""
    if issubclass(kind, tuple) and type(contents) is list:
        is_whole = len(getattr(kind, "_fields", contents)) == len(contents)
        return tuple.__new__(kind, contents) if is_whole else contents
    if not issubclass(kind, type(contents)):
        return contents
    made: Any = kind.__new__(kind)
    if isinstance(made, defaultdict):
        made.default_factory = FACTORIES.get(names[-1])
    if type(contents) is list:
        made.extend(contents)
    else:
        for key, value in contents.items():
            made[key] = value
    return made


def _containers_copied(value: Any) -> Any:
    """So that a validator which changes a list in place does not reach the one that is kept."""
    if type(value) is dict:
        return {key: _containers_copied(part) for key, part in value.items()}
    if type(value) in (list, tuple, set):
        return type(value)(map(_containers_copied, value))
    return value


@lru_cache(maxsize=1024)
def _adapter(hint: Any, what: str) -> TypeAdapter[Any]:
    return validation.adapter_for(hint, what)
