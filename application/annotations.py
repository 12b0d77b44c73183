"""Turning stored values back into the models, dataclasses, enums and tuples that code expects."""

import dataclasses
import inspect
import typing
from collections.abc import Callable
from enum import Enum
from types import SimpleNamespace
from typing import Any

from pydantic import BaseModel, PydanticUserError, TypeAdapter, ValidationError

from ..domain.errors import DefinitionError, PayloadError

Converter = Callable[[Any], Any]

_MAX_PROBLEMS_SHOWN = 5


def converter(function: Callable[..., Any], annotation: object, what: str) -> Converter | None:
    """None if a stored value needs no conversion to have this annotation of the function."""
    holder = SimpleNamespace(__annotations__={"value": annotation})
    scope = getattr(inspect.unwrap(function), "__globals__", {})
    try:
        hint = typing.get_type_hints(holder, scope, include_extras=True)["value"]
    except NameError:  # It is imported only for type checkers, so the code cannot rely on it.
        return None
    return validator(hint, what) if _is_lost_in_storage(hint) else None


def validator(hint: Any, what: str) -> Converter:
    adapter = adapter_for(hint, what)

    def validate(value: object) -> Any:
        try:
            return adapter.validate_python(value, strict=False, by_name=True)
        except ValidationError as error:
            problems = [
                f"{'.'.join(map(str, problem['loc'])) or 'it'}: {problem['msg']}"
                for problem in error.errors()[:_MAX_PROBLEMS_SHOWN]
            ]
            message = f"{what} does not fit {error.title}: {'; '.join(problems)}."
            raise PayloadError(message) from None

    return validate


def adapter_for(hint: Any, what: str) -> TypeAdapter[Any]:
    try:
        return TypeAdapter(hint)
    except PydanticUserError as error:
        raise DefinitionError(f"{what} cannot be validated as {hint!r}: {error.message}") from None


def _is_lost_in_storage(hint: Any) -> bool:
    kind = typing.get_origin(hint) or hint
    if isinstance(kind, type) and (
        issubclass(kind, BaseModel | Enum | tuple) or dataclasses.is_dataclass(kind)
    ):
        return True
    return any(map(_is_lost_in_storage, typing.get_args(hint)))
