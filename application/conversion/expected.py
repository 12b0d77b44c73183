"""What an annotation expects at each place in a value."""

import inspect
import sys
import typing
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from enum import Enum
from types import NoneType, SimpleNamespace, UnionType
from typing import Annotated, Any, Literal, NewType, TypeVar, Union

from pydantic import BaseModel

from ...domain.cached import cached_property
from ...domain.values import records
from ...domain.values.scalars import SCALAR_TYPES

_WRAPPERS = (typing.Required, typing.NotRequired, typing.Final)
_STANDARD_MODULES = ("builtins", "collections", "collections.abc", "typing")


def resolved(annotation: object, scope: dict[str, Any], local: Mapping[str, Any] | None) -> Any:
    """Raises `NameError` if it names what is not defined at run time."""
    holder = SimpleNamespace(__annotations__={"value": annotation})
    return typing.get_type_hints(holder, scope, local, include_extras=True)["value"]


class Option:
    """One member of a union, or a type that is no union."""

    def __init__(self, hint: Any, *, is_constrained: bool) -> None:
        origin = typing.get_origin(hint) or hint
        self.hint = hint
        self.is_constrained = is_constrained
        self.is_literal = origin is Literal
        self.kind: type = origin if isinstance(origin, type) and origin is not Any else object
        self.is_anything = self.kind is object and not self.is_literal
        self.is_record = records.is_record(self.kind)
        self.is_standard = self.kind.__module__ in _STANDARD_MODULES
        self.is_typed_dict = hasattr(self.kind, "__required_keys__")
        self._arguments = () if self.is_literal else typing.get_args(hint)

    @cached_property
    def fields(self) -> dict[str, "Expected"]:
        """Of a record, a named tuple or a typed dict."""
        kind, hints = self.kind, dict[str, Any]()
        if issubclass(kind, BaseModel):
            hints = {name: field.annotation for name, field in kind.model_fields.items()}
        elif self.is_record or self.is_typed_dict or hasattr(kind, "_fields"):
            with suppress(NameError):
                hints = typing.get_type_hints(kind, localns={kind.__name__: kind})
        given = dict(zip(getattr(kind, "__parameters__", ()), self._arguments, strict=False))
        return {name: expected(_filled(hint, given)) for name, hint in hints.items()}

    @cached_property
    def parts(self) -> list["Expected"]:
        return [expected(argument) for argument in self._arguments if argument is not ...]

    def element(self, at: int) -> "Expected":
        if self.is_record or issubclass(self.kind, Mapping):
            return ()
        if issubclass(self.kind, tuple) and ... not in self._arguments:
            parts = [*self.fields.values()] or self.parts
            return parts[at] if at < len(parts) else () if parts else ANYTHING
        return self.parts[0] if self.parts else self._unspecified(Iterable)

    def key(self) -> "Expected":
        return self.parts[0] if self.parts else ANYTHING

    def entry(self, key: object) -> "Expected":
        if self.is_record or self.is_typed_dict:
            return self.fields.get(key, ANYTHING)  # type: ignore[call-overload,no-any-return]
        return self.parts[1] if len(self.parts) == 2 else self._unspecified(Mapping)

    def admits(self, value: Any, *, is_strict: bool) -> bool:
        """If strict, validation has nothing to check or to coerce."""
        kind = self.kind
        if self.is_literal:
            return any(type(each) is type(value) and each == value for each in self.hint.__args__)
        if is_strict and self.is_constrained:
            return False
        if type(value) in SCALAR_TYPES and kind is not object:
            return type(value) is kind or (not is_strict and self._stands_for(value))
        if self.is_typed_dict:
            if type(value) is not dict or not value.keys() >= vars(kind)["__required_keys__"]:
                return False
        elif kind not in type(value).__mro__ and not (self.is_standard and isinstance(value, kind)):
            return False
        return kind is object or all(
            fits(part, allowed, is_strict=is_strict) for part, allowed in self._contents(value)
        )

    def _stands_for(self, scalar: object) -> bool:
        """An int does for a float, and pydantic has classes that only describe a scalar."""
        if self.is_record or issubclass(self.kind, Enum):
            return False
        is_number = type(scalar) is int and self.kind is float
        return is_number or hasattr(self.kind, "__get_pydantic_core_schema__")

    def _contents(self, value: Any) -> Iterator[tuple[object, "Expected"]]:
        if self.is_record or isinstance(value, Enum):
            return
        if isinstance(value, Mapping):
            for key, part in value.items():
                yield from ((key, self.key()), (part, self.entry(key)))
        elif isinstance(value, Collection):
            yield from ((part, self.element(at)) for at, part in enumerate(value))
            if self.kind is tuple and ... not in self._arguments and len(value) < len(self.parts):
                yield None, ()  # It is too short.

    def _unspecified(self, container: type) -> "Expected":
        return ANYTHING if self.kind is object or issubclass(self.kind, container) else ()


Expected = tuple[Option, ...]


def expected(hint: Any, *, is_constrained: bool = False) -> Expected:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    inner: Sequence[Any]
    if origin in (Union, UnionType):
        inner = arguments
    elif origin is Annotated or origin in _WRAPPERS:
        inner, is_constrained = arguments[:1], is_constrained or origin is Annotated
    elif type(origin or hint).__name__ == "TypeAliasType":  # There are two such classes.
        inner = [_aliased(origin or hint, arguments)]
    elif isinstance(hint, NewType):
        inner = [hint.__supertype__]
    elif isinstance(hint, TypeVar):
        inner = hint.__constraints__ or [hint.__bound__ or Any]
    else:
        return (Option(NoneType if hint is None else hint, is_constrained=is_constrained),)
    return tuple(each for one in inner for each in expected(one, is_constrained=is_constrained))


def fits(value: object, options: Expected, *, is_strict: bool) -> bool:
    return any(option.admits(value, is_strict=is_strict) for option in options)


def names_a_class(options: Expected) -> bool:
    """Whether a value that fits could be more than plain data."""
    return any(
        any(isinstance(each, Enum) for each in option.hint.__args__)
        if option.is_literal
        else not _is_plain(option.kind)
        for option in _at_any_depth(options, [])
    )


def validation_may_alter(options: Expected) -> bool:
    """Pydantic drops a typed dict's other keys, and makes an iterator of an `Iterable`.

    A named tuple counts too, since its fields may be either.
    """
    return any(
        option.is_typed_dict or option.kind is Iterable or hasattr(option.kind, "_fields")
        for option in _at_any_depth(options, [])
    )


def _at_any_depth(options: Expected, seen: list[Any]) -> Iterator[Option]:
    for option in options:
        if option.hint not in seen:
            seen.append(option.hint)
            yield option
            for part in option.parts:
                yield from _at_any_depth(part, seen)


def _is_plain(kind: type) -> bool:
    is_abstract = kind.__module__ == "collections.abc" and inspect.isabstract(kind)
    return kind in SCALAR_TYPES or kind in (object, list, set, dict) or is_abstract


def _aliased(alias: Any, arguments: tuple[Any, ...]) -> Any:
    scope = getattr(sys.modules.get(alias.__module__), "__dict__", {})
    try:
        hint = resolved(alias.__value__, scope, {alias.__name__: alias})
    except NameError:
        return Any
    return _filled(hint, dict(zip(alias.__type_params__, arguments, strict=False)))


def _filled(hint: Any, given: dict[Any, Any]) -> Any:
    """The hint with these types in place of its type variables."""
    if isinstance(hint, TypeVar):
        return given.get(hint, hint)
    if given and typing.get_origin(hint) and (variables := getattr(hint, "__parameters__", ())):
        return hint[tuple(given.get(variable, variable) for variable in variables)]
    return hint


ANYTHING = expected(Any)
