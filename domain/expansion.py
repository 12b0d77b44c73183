"""How large a value would be if each part that it shares were written out every time."""

import dataclasses
from collections.abc import Collection

from pydantic import BaseModel

_LEAVES = frozenset({str, int, float, bool, bytes, type(None)})


def member_count(value: object, depth_left: int, counted: dict[int, int] | None = None) -> int:
    """A lower bound, found in one visit to each container. What lies too deep counts for none."""
    counted = {} if counted is None else counted
    if id(value) not in counted and depth_left:
        counted[id(value)] = 0  # It may contain itself.
        members = _members(value)
        counted[id(value)] = len(members) + sum(
            member_count(member, depth_left - 1, counted)
            for member in members
            if type(member) not in _LEAVES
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
