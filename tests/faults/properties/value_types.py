"""Types made from a seed, each with a way to make its values."""

import dataclasses
from collections import OrderedDict
from collections.abc import Callable, Mapping
from datetime import date, datetime, timedelta
from decimal import Decimal
from enum import Enum, IntEnum, StrEnum
from itertools import count
from random import Random
from typing import Annotated, Any, Generic, NamedTuple, NewType, Optional, TypeVar, Union
from uuid import UUID
from zoneinfo import ZoneInfo

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    RootModel,
    create_model,
    model_validator,
)
from typing_extensions import TypeAliasType, TypedDict

T = TypeVar("T")


class Shape(NamedTuple):
    hint: Any
    make: Callable[[], Any]


def picture(value):
    """Equal only for values that are equal, and of the same type all the way down."""
    kind = type(value)
    if isinstance(value, Enum):
        return kind, value.name
    if isinstance(value, BaseModel):
        return kind, picture(dict(value))
    if dataclasses.is_dataclass(value):
        return kind, [picture(getattr(value, each.name)) for each in dataclasses.fields(value)]
    if isinstance(value, Mapping):
        return kind, [(picture(key), picture(part)) for key, part in value.items()]
    if isinstance(value, list | tuple):
        return kind, [picture(part) for part in value]
    if isinstance(value, set):
        return kind, {picture(part) for part in value}
    return kind, repr(value)


class Shapes:
    def __init__(self, seed):
        self.chance = Random(seed)
        self._numbers = count()

    def any(self, depth):
        if not depth:
            return self.chance.choice([self.scalar, self.scalar, self.enum])()
        return self.chance.choice(self.COMPOUNDS)(self, depth - 1)

    def scalar(self):
        chance, paris = self.chance, ZoneInfo("Europe/Paris")
        makers = {
            int: lambda: chance.choice([0, -1, 7, 2**70]),
            float: lambda: chance.choice([0.0, 1.0, 0.1, float("inf")]),
            bool: lambda: chance.random() < 0.5,
            str: lambda: chance.choice(["", "1", "é😀", "x" * 40]),
            bytes: lambda: chance.randbytes(chance.randrange(4)),
            Decimal: lambda: Decimal(chance.choice(["1.10", "1E+3"])),
            UUID: lambda: UUID(int=chance.getrandbits(128)),
            date: lambda: date(2026, 1, chance.randint(1, 28)),
            datetime: lambda: datetime(2026, 10, 25, 2, tzinfo=chance.choice([None, paris])),
            timedelta: lambda: timedelta(microseconds=chance.randrange(10**9)),
        }
        return Shape(*chance.choice([*makers.items()]))

    def enum(self):
        base, values = self.chance.choice(
            [(Enum, ["a", "b"]), (IntEnum, [1, 2]), (StrEnum, ["a", "b"]), (Enum, [0, 1])]
        )
        kind = base(self._name(), dict(zip("AB", values, strict=True)))
        return Shape(kind, lambda: self.chance.choice([*kind]))

    def container(self, depth):
        (hint, make), second = self.any(depth), self.any(depth)
        key, some = self.any(0), lambda: range(self.chance.randrange(4))
        return self.chance.choice(
            [
                Shape(list[hint], lambda: [make() for _ in some()]),
                Shape(tuple[hint, ...], lambda: tuple(make() for _ in some())),
                Shape(tuple[hint, second.hint], lambda: (make(), second.make())),
                Shape(dict[key.hint, hint], lambda: {key.make(): make() for _ in some()}),
                Shape(set[key.hint], lambda: {key.make() for _ in some()}),
                Shape(OrderedDict[str, hint], lambda: OrderedDict(b=make(), a=make())),
            ]
        )

    def named_container(self, depth):
        hint, make = self.any(depth)
        if self.chance.random() < 0.5:
            return Shape(TypedDict(self._name(), {"a": hint}), lambda: {"a": make()})
        kind = NamedTuple(self._name(), [("a", hint), ("b", int)])  # noqa: UP014
        return Shape(kind, lambda: kind(make(), 1))

    def alias(self, depth):
        hint, make = self.any(depth)
        if isinstance(hint, type) and self.chance.random() < 0.5:
            return Shape(NewType(self._name(), hint), make)
        return Shape(TypeAliasType(self._name(), hint), make)

    def union(self, depth):
        """Of members that plain data cannot tell apart."""
        fields, (hint, make) = self._fields(depth), self.any(0)
        members = self.chance.choice(
            [
                [self._record(fields), self._record(fields)],
                [self._record(fields), Shape(dict[str, Any], lambda: {"x": 1})],
                [self.enum(), self.enum(), Shape(str, lambda: "a"), Shape(int, lambda: 1)],
                [Shape(list[hint], lambda: [make()]), Shape(tuple[hint], lambda: (make(),))],
            ]
        )
        either = Union[tuple(member.hint for member in members)]  # noqa: UP007
        return Shape(either, lambda: self.chance.choice(members).make())

    def optional(self, depth):
        hint, make = self.any(depth)
        return Shape(Optional[hint], lambda: make() if self.chance.random() < 0.7 else None)  # noqa: UP045

    def record(self, depth):
        return self._record(self._fields(depth))

    def subclass(self, depth):
        fields, more = self._fields(depth), {"z": self._field(depth)}
        base = self._record(fields)
        derived = self._record(more, base.hint, fields)
        return Shape(base.hint, lambda: self.chance.choice([base, derived, derived]).make())

    def generic(self, depth):
        class Page(BaseModel, Generic[T]):
            rows: list[T]

        hint, make = self.any(depth)
        return Shape(Page[hint], lambda: Page[hint](rows=[make()]))

    def root(self, depth):
        hint, make = self._field(depth)
        kind = create_model(self._name(), __base__=RootModel, root=(hint, ...))
        return Shape(kind, lambda: kind(make()))

    COMPOUNDS = (
        *(container, container, named_container, alias, union, union, optional),
        *(record, record, subclass, subclass, generic, root),
    )

    def _fields(self, depth):
        return {name: self._field(depth) for name in "abc"[: self.chance.randint(1, 3)]}

    def _field(self, depth):
        if self.chance.random() < 0.7:
            return self.any(self.chance.randint(0, depth))
        to_text = PlainSerializer(lambda number: f"#{number}", return_type=str)
        from_text = BeforeValidator(lambda v: int(v[1:]) if isinstance(v, str) else v)
        return self.chance.choice(
            [
                Shape(Annotated[int, AfterValidator(lambda number: number * 100)], lambda: 5),
                Shape(Annotated[str, BeforeValidator(lambda text: f"<{text}>")], lambda: "x"),
                Shape(Annotated[list[int], AfterValidator(lambda v: [*v, 0])], lambda: [1]),
                Shape(Annotated[int, from_text, to_text], lambda: 3),
            ]
        )

    def _record(self, own, base=None, inherited=None):
        fields = (inherited or {}) | own
        is_model = issubclass(base, BaseModel) if base else self.chance.random() < 0.7
        kind = self._model(own, base) if is_model else self._dataclass(own, base)
        return Shape(kind, lambda: kind(**{name: each.make() for name, each in fields.items()}))

    def _model(self, fields, base):
        def count_visit(record):
            vars(record)["visits"] += 1
            return record

        declared = {
            name: (each.hint, Field(alias=self.chance.choice([None, None, name.upper()])))
            for name, each in fields.items()
        }
        if base:
            return create_model(self._name(), __base__=base, **declared)
        validators = {}
        if self.chance.random() < 0.2:
            declared["visits"] = (int, 0)
            validators["count_visit"] = model_validator(mode="after")(count_visit)
        config = ConfigDict(
            validate_by_name=True,
            frozen=self.chance.random() < 0.3,
            extra=self.chance.choice(["ignore", "ignore", "forbid", "allow"]),
        )
        return create_model(self._name(), __config__=config, __validators__=validators, **declared)

    def _dataclass(self, fields, base):
        declared, namespace = [(name, each.hint) for name, each in fields.items()], {}
        if not base and self.chance.random() < 0.3:
            declared.append(("visits", int, dataclasses.field(default=0)))
            namespace["__post_init__"] = lambda self: setattr(self, "visits", self.visits + 1)
        return dataclasses.make_dataclass(
            self._name(), declared, bases=(base,) if base else (), namespace=namespace, kw_only=True
        )

    def _name(self):
        return f"Type{next(self._numbers)}"
