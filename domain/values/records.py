"""Models and dataclasses: their fields, their names, and the data that stands for them."""

import dataclasses
from collections.abc import Mapping
from enum import Enum
from functools import lru_cache
from typing import Any
from zlib import crc32

from pydantic import BaseModel, RootModel

from .scalars import SCALAR_TYPES


def is_record(kind: type) -> bool:
    return BaseModel in kind.__mro__ or hasattr(kind, "__dataclass_fields__")


def fields_of(record: Any) -> dict[str, Any]:
    if BaseModel in (kind := type(record)).__mro__:
        held = vars(record)
        declared = {name: held[name] for name in kind.__pydantic_fields__ if name in held}
        return declared | (record.__pydantic_extra__ or {})
    names = (field.name for field in dataclasses.fields(record))
    return {name: getattr(record, name) for name in names if hasattr(record, name)}


def set_field(record: Any, name: str, value: object) -> None:
    """With no validation, and in a frozen record too."""
    if isinstance(record, BaseModel) and name in (extra := record.model_extra or {}):
        extra[name] = value
    else:
        object.__setattr__(record, name, value)


@lru_cache(maxsize=1024)
def name_of(kind: type) -> str:
    """The class's own name, and a digest of its place to tell it from a namesake."""
    place = f"{kind.__module__}.{kind.__qualname__}".encode(errors="replace")
    return f"{kind.__name__.replace(' ', '')}#{crc32(place) & 0xFFFF:04x}"


def bare(name: str) -> str:
    """A name without its digest, which changes when the class moves or its module is run."""
    return name.partition("#")[0]


@lru_cache(maxsize=1024)
def names_of(kind: type) -> str:
    """The class, and then the records that it derives from."""
    own = (base for base in kind.__mro__[1:] if not base.__module__.startswith("pydantic."))
    return " ".join(map(name_of, [kind, *filter(is_record, own)]))


def dump(model: BaseModel) -> Any:
    return _with_subclass_fields(model, _dump(model), is_dumped_as_itself=True)


def _dump(model: BaseModel) -> Any:
    return model.model_dump(by_alias=False, round_trip=True)


def _with_subclass_fields(value: Any, dumped: Any, *, is_dumped_as_itself: bool = False) -> Any:
    """Pydantic dumps a field as its declared class, and leaves out what a subclass adds."""
    kind = type(value)
    if kind in SCALAR_TYPES or isinstance(value, Enum):
        return dumped
    if RootModel in kind.__mro__:
        return _with_subclass_fields(value.root, dumped)
    if isinstance(value, list | tuple):
        is_alike = isinstance(dumped, list | tuple) and len(dumped) == len(value)
        return list(map(_with_subclass_fields, value, dumped)) if is_alike else dumped
    is_a_record = is_record(kind)
    if not isinstance(dumped, dict) or not (is_a_record or isinstance(value, Mapping)):
        return dumped
    held = fields_of(value) if is_a_record else value
    if is_a_record and not is_dumped_as_itself and _is_dumped_as_a_base(value, dumped):
        whole = _dump(value) if isinstance(value, BaseModel) else held
        dumped = dumped | {key: part for key, part in whole.items() if key not in dumped}
    return dict(dumped) | {
        key: _with_subclass_fields(part, dumped[key])
        for key, part in held.items()
        if type(part) not in SCALAR_TYPES and key in dumped
    }


def _is_dumped_as_a_base(record: object, dumped: dict[Any, Any]) -> bool:
    """What a serialiser has left out on purpose must stay out."""
    keys = dumped.keys() - (getattr(record, "__pydantic_extra__", None) or ())
    kind: type = type(record)
    return any(least <= keys <= most for least, most in _bases(kind))


@lru_cache(maxsize=1024)
def _bases(kind: type) -> list[tuple[set[str], set[str]]]:
    """For each base, the keys that its dump always has, and those that it may have."""
    found = []
    for base in kind.__mro__[1:]:
        if issubclass(base, BaseModel):
            fields = base.model_fields
            kept = {
                name for name, field in fields.items() if not (field.exclude or field.exclude_if)
            }
            found.append((kept, set(fields)))
        elif dataclasses.is_dataclass(base):
            names = {field.name for field in dataclasses.fields(base)}
            found.append((names, names))
    return found
