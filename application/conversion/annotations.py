"""Turning stored values back into the models, dataclasses, enums and tuples that code expects."""

import functools
import inspect
import typing
from collections.abc import Callable
from enum import Enum
from typing import Any

from pydantic import AliasChoices, AliasPath

from ...domain.arguments import described
from ...domain.cached import cached_property
from ...domain.errors import PayloadError
from ...domain.values import codec, records
from ...domain.values.notes import Notes, notes_of
from ...infrastructure.logger import logger
from . import validation
from .expected import expected, fits, names_a_class, resolved, validation_may_alter
from .restoring import Restoring


class Converter:
    """Gives values the type of one annotation. Raises `PayloadError` if one cannot have it."""

    def __init__(self, hint: Any, what: str, *, validates: bool = True) -> None:
        self._options = expected(hint)
        self._adapter = validation.adapter_for(hint, what) if validates else None
        self._restores_all = not validates or validation_may_alter(self._options)
        self._what = what
        title = hint.__name__ if isinstance(hint, type) else "its annotation"
        self._misfit = f"{what} does not fit {title}"

    def decoded(self, encoded: bytes) -> Any:
        return self.stored(codec.decode(encoded), notes_of(encoded))

    def stored(self, data: Any, notes: Notes | None) -> Any:
        if not notes:
            is_empty_list = type(data) is list and not data  # Even a list of models may be.
            return self.given(data) if is_empty_list else self._validated(data)
        restoring = Restoring(self._what, self._misfit)
        try:
            value = restoring.value(data, notes, self._options, (), is_final=self._restores_all)
        except PayloadError:
            raise
        except Exception as error:  # An enum's lookup or a container's method is the user's code.
            raise PayloadError(f"{self._misfit}: it raised {described(error)}.") from error
        value = self.given(value)
        restoring.finish()
        return value

    def given(self, value: Any) -> Any:
        """For a value that was never stored. A model has been through its validators already."""
        is_ready = self._adapter is None or fits(value, self._options, is_strict=True)
        return value if is_ready else self._validated(value)

    @cached_property
    def keys(self) -> set[object] | None:
        """The keys of a state that a validated value can hold on to. None if it could be any."""
        found = set[object]()
        for option in self._options if self._adapter else ():
            kind = option.kind
            config = getattr(kind, "model_config", getattr(kind, "__pydantic_config__", {}))
            if not option.is_record or config.get("extra") == "allow" or "root" in option.fields:
                return None
            found.update(option.fields)
            for field in getattr(kind, "__pydantic_fields__", {}).values():
                alias = field.validation_alias
                for each in alias.choices if isinstance(alias, AliasChoices) else [alias]:
                    found.add(each.path[0] if isinstance(each, AliasPath) else each)
        return found

    def _validated(self, value: Any) -> Any:
        if self._adapter is None:
            return value
        return validation.validated(self._adapter, value, self._misfit)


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
    if annotation is inspect.Parameter.empty:
        return None
    try:
        hint = resolved(annotation, getattr(_written(function), "__globals__", {}), types)
    except (NameError, AttributeError, TypeError):  # It means something only to type checkers.
        name = getattr(annotation, "__forward_arg__", annotation)
        if str(name).isidentifier():  # Likely a model, where `Mapping[str, int]` is not.
            logger.warning("%s stays plain data: %s is not defined at run time.", what, name)
        return None
    if _is_validated(hint):
        return Converter(hint, what)
    return Converter(hint, what, validates=False) if names_a_class(expected(hint)) else None


def _written(function: Any) -> Any:
    """The `def` behind a decorator, a partial or a callable object."""
    function = inspect.unwrap(function)
    if isinstance(function, functools.partial):
        return _written(function.func)
    return function if inspect.isroutine(function) else inspect.unwrap(function.__call__)


def _is_validated(hint: Any) -> bool:
    """An alias or a typed dict is not. It only gets back the classes that were given."""
    kind = typing.get_origin(hint) or hint
    if isinstance(kind, type) and (issubclass(kind, Enum | tuple) or records.is_record(kind)):
        return True
    return any(map(_is_validated, typing.get_args(hint)))
