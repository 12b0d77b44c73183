"""Turning stored values back into the models, dataclasses, enums and tuples that code expects."""

import dataclasses
import functools
import inspect
import logging
import typing
from collections.abc import Callable
from enum import Enum
from types import SimpleNamespace
from typing import Any

from pydantic import BaseModel, PydanticUserError, TypeAdapter, ValidationError

from ...domain.errors import DefinitionError, PayloadError

Converter = Callable[[Any], Any]

_MAX_PROBLEMS_SHOWN = 5

_logger = logging.getLogger("reins")


def local_types(function: Callable[..., Any]) -> dict[str, type]:
    """The classes of the functions around this one. They can be seen only while those still run."""
    name, found = getattr(_written(function), "__qualname__", ""), dict[str, type]()
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if name.startswith(f"{frame.f_code.co_qualname}.<locals>."):
            found = {k: v for k, v in frame.f_locals.items() if isinstance(v, type)} | found
    return found


def converter(
    function: Callable[..., Any],
    annotation: object,
    what: str,
    types: dict[str, type] | None = None,
) -> Converter | None:
    """None if a stored value needs no conversion to have this annotation of the function."""
    holder = SimpleNamespace(__annotations__={"value": annotation})
    scope = getattr(_written(function), "__globals__", {})
    try:
        hint = typing.get_type_hints(holder, scope, types, include_extras=True)["value"]
    except NameError:
        if str(annotation).isidentifier():  # Likely a model, where `Mapping[str, int]` is not.
            _logger.warning("%s stays plain data: %s is not defined at run time.", what, annotation)
        return None
    return validator(hint, what) if _is_lost_in_storage(hint) else None


def validator(hint: Any, what: str) -> Converter:
    adapter = adapter_for(hint, what)
    title = hint.__name__ if isinstance(hint, type) else "its annotation"

    def validate(value: object) -> Any:
        try:
            return adapter.validate_python(value, strict=False, by_name=True)
        except ValidationError as error:
            problems = [
                f"{'.'.join(map(str, problem['loc'])) or 'it'}: {problem['msg']}"
                for problem in error.errors()[:_MAX_PROBLEMS_SHOWN]
            ]
            raise PayloadError(f"{what} does not fit {title}: {'; '.join(problems)}.") from None

    return validate


def adapter_for(hint: Any, what: str) -> TypeAdapter[Any]:
    try:
        return TypeAdapter(hint)
    except PydanticUserError as error:
        raise DefinitionError(f"{what} cannot be validated as {hint!r}: {error.message}") from None


def _written(function: Any) -> Any:
    """The `def` behind a decorator, a partial or a callable object."""
    function = inspect.unwrap(function)
    if isinstance(function, functools.partial):
        return _written(function.func)
    return function if inspect.isroutine(function) else inspect.unwrap(function.__call__)


def _is_lost_in_storage(hint: Any) -> bool:
    kind = typing.get_origin(hint) or hint
    if isinstance(kind, type) and (
        issubclass(kind, BaseModel | Enum | tuple) or dataclasses.is_dataclass(kind)
    ):
        return True
    return any(map(_is_lost_in_storage, typing.get_args(hint)))
