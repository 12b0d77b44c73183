"""The hard limits on a value, and measuring one before it is copied."""

import dataclasses
from collections.abc import Collection

from pydantic import BaseModel

from ..errors import PayloadError
from .scalars import SCALAR_TYPES

MIB = 2**20
MAX_VALUE_BYTES = 16 * MIB
MAX_STATE_BYTES = 64 * MIB
MAX_DEPTH = 100
MAX_ITEMS = 100_000


def check_size(size: int, what: str, max_bytes: int) -> None:
    if size > max_bytes:
        raise PayloadError(f"{what} is larger than the limit of {max_bytes // MIB} MiB.")


def member_count(
    value: object, depth_left: int = MAX_DEPTH, counted: dict[int, int] | None = None
) -> int:
    """A lower bound on the members, if each shared part were written out every time."""
    counted = {} if counted is None else counted
    if id(value) not in counted and depth_left:
        counted[id(value)] = 0  # It may contain itself.
        members = _members(value)
        counted[id(value)] = len(members) + sum(
            member_count(member, depth_left - 1, counted)
            for member in members
            if type(member) not in SCALAR_TYPES
        )
    return counted.get(id(value), 0)


def _members(value: object) -> Collection[object]:
    if isinstance(value, dict):
        return value.values()
    if isinstance(value, list | tuple | set | frozenset):
        return value
    if isinstance(value, BaseModel):
        fields, held = type(value).model_fields, vars(value)
        kept = [held.get(name) for name, field in fields.items() if not field.exclude]
        return [*kept, *(value.model_extra or {}).values()]
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return [getattr(value, field.name, None) for field in dataclasses.fields(value)]
    return ()
