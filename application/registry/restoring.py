"""Making a stored value again, from its data, its notes and the annotation that asks for it.

Validators judge a model each time that it is read. What they would change in a model that had
already been through them is put back afterwards. A class is looked for only among those that the
annotation names, and their subclasses, so nothing is ever imported.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from enum import Enum
from functools import lru_cache
from types import NoneType
from typing import Any

from pydantic import BaseModel, RootModel, TypeAdapter

from ...domain.errors import PayloadError
from ...domain.values import codec, records
from ...domain.values.notes import CLASS, EXACT, KEYS, LOST, OMITTED, OWNER, ROOT, Notes
from . import validation
from .expected import Expected, Option, expected, fits
from .validation import Path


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
        is_simple = not _describes_contents({at: notes[at] for at in notes if at != CLASS})
        if chosen and not is_final and is_simple and _is_sole(chosen, options):
            return data
        if chosen and chosen.is_record:
            return self._record(chosen, data, notes, path, is_final)
        if chosen and issubclass(chosen.kind, Enum):
            return _member(chosen.kind, data)
        if isinstance(data, dict):
            for owner, own in self._owners(notes, options, path):
                if owner.kind in (option.kind for option in options):
                    return self._record(owner, data, notes | own, path, is_final)
                with suppress(PayloadError):  # Later steps may have left the subclass behind.
                    return self._record(owner, data, notes | own, path, is_final)
        if chosen and not _is_sole(chosen, options):
            is_final = True  # Or validation would choose again, by contents that it had to coerce.
        contents = self._contents(data, notes, (chosen,) if chosen else options, path, is_final)
        if not chosen and is_final and names == ["tuple"] and _keeps_tuples(options, path):
            return tuple(contents)
        return _container(chosen.kind, contents) if chosen else contents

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
            members = sorted(data, key=lambda member: codec.encode_data(member, self._what))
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
        if notes.get(OMITTED):
            raise self._lost(kind, (*path, notes[OMITTED]), "its model leaves it out of a dump")
        if issubclass(kind, RootModel):
            parts, places = {"root": data}, {"root": notes.get(ROOT, notes) or {}}
        else:
            parts = dict(dict.items(data)) if isinstance(data, dict) else {}
            places = {name: notes[at] for at, name in enumerate(parts) if notes.get(at)}
        exact = {}
        for name, note in places.items():
            allowed, place = option.entry(name), (*path, name)
            if _is_of(kind, note.get(LOST)):
                raise self._lost(kind, place, "its validator does not undo its serialiser")
            is_exact = _is_of(kind, note.get(EXACT))
            value = parts[name] = self.value(parts[name], note, allowed, place, is_exact)
            if is_exact and fits(value, allowed, is_strict=False):
                exact[name], parts[name] = value, _containers_copied(value)
        given = parts["root"] if issubclass(kind, RootModel) else parts or data
        record = validation.validated(adapter, given, self._misfit, path)
        if isinstance(record, kind):
            held = records.fields_of(record)
            settled = {
                name: exact.get(name, held[name]) for name in held if is_final or name in exact
            }
            for name, value in settled.items():
                records.set_field(record, name, _containers_copied(value))
                self._settled.append((record, name, value))
        return record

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

    def _lost(self, kind: type, path: Path, reason: str) -> PayloadError:
        return PayloadError(
            f"{self._what} cannot come back as it was given: {validation.shown_path(path)} of "
            f"{kind.__name__} was not stored, because {reason}. Make it an ordinary field, "
            "or give a dict of what should be kept."
        )


def _describes_contents(notes: Notes | None) -> bool:
    """The other notes are for the record that the value is a field of."""
    return notes is not None and not notes.keys() <= {EXACT, LOST, OWNER}


def _option_named(name: str, options: Expected) -> Option | None:
    if name == "tuple":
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


def _is_sole(chosen: Option, options: Expected) -> bool:
    return all(option is chosen or option.kind is NoneType for option in options)


def _is_of(kind: type, name: str | None) -> bool:
    """Whether the class is the one named, or inherits its validators."""
    own = records.names_of(kind).split()
    return name is not None and records.bare(name) in map(records.bare, own)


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
    return any(option.kind is tuple or (path and option.kind is Sequence) for option in options)


def _member(kind: type[Enum], data: Any) -> Any:
    with suppress(ValueError, TypeError):
        return kind(data)
    stored = codec.encode_data(data, "A member")  # Its value is a tuple, or is stored otherwise.
    return next((each for each in kind if codec.encode_data(each, "A member") == stored), data)


def _container(kind: Any, contents: Any) -> Any:
    """No constructor is called, since a subclass's may take anything."""
    if issubclass(kind, tuple) and type(contents) is list:
        is_whole = len(getattr(kind, "_fields", contents)) == len(contents)
        return tuple.__new__(kind, contents) if is_whole else contents
    if not issubclass(kind, type(contents)):
        return contents
    made = kind.__new__(kind)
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
