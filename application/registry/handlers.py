"""A registered function, and what its signature asks for."""

import inspect
from collections.abc import Callable, Collection, Mapping
from functools import lru_cache
from typing import Any

from ...domain.cached import cached_property
from ...domain.definitions.call import Call
from ...domain.definitions.steps.handlers import Then
from ...domain.errors import ArgumentError
from ...domain.values.notes import Notes
from .. import options
from ..conversion import annotations
from ..conversion.annotations import Converter

STEP_PARAMETERS = ("state", "ctx")
ITEM_PARAMETERS = ("state", "item", "index", "ctx")

_VARIADIC = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)


class Handler:
    def __init__(self, function: Callable[..., Any], call: Call) -> None:
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise ArgumentError("A handler must return its result, and not yield it.")
        self.function = function
        self.call = call
        self.name = call.handler
        self.is_async = inspect.iscoroutinefunction(function)
        try:
            self.signature = options.signature(function)
        except ValueError:
            raise ArgumentError(f"{function!r} has no signature. Wrap it in a function.") from None
        self.parameters = {
            name: parameter
            for name, parameter in self.signature.parameters.items()
            if parameter.kind not in _VARIADIC
        }
        self.step = lru_cache(maxsize=256)(self._step)
        self._local_types = annotations.local_types(function)

    def call_in_step(self, overrides: Mapping[str, object], offered: Collection[str]) -> Call:
        """The options resolved for a step of the builder, which can supply only `offered`."""
        for name, parameter in self.parameters.items():
            if name in offered and parameter.kind is parameter.POSITIONAL_ONLY:
                raise ArgumentError(f"{self.name!r} must accept {name!r} by name.")
            if name not in offered and parameter.default is parameter.empty:
                raise ArgumentError(
                    f"{self.name!r} needs the parameter {name!r}, "
                    f"and this step supplies only {', '.join(offered)}."
                )
        fields = options.call_fields(overrides, least_cost=0)
        return self.call.model_copy(update=fields) if fields else self.call

    def _step(self, overrides: options.Overrides) -> Then:
        """What a workflow written as code asks for, to call this handler."""
        fields = dict(overrides)
        name = fields.pop("name", None) or self.name
        return Then(kind="then", name=name, call=self.call.model_copy(update=fields))

    @cached_property
    def converters(self) -> dict[str, Converter]:
        """For `state`, `item` and `return`. Late, since an annotation may name what comes later."""
        hints = {name: parameter.annotation for name, parameter in self.parameters.items()}
        hints["return"] = self.signature.return_annotation
        found = {}
        for name, noun in (("state", "state"), ("item", "item"), ("return", "result")):
            what = f"The {noun} of {self.name!r}"
            hint = hints.get(name, inspect.Parameter.empty)
            if to := annotations.converter(self.function, hint, what, self._local_types):
                found[name] = to
        return found

    def restored(self, name: str, data: object, notes: Notes | None) -> Any:
        """A stored value, as the annotation of `state`, `item` or `return` asks for it."""
        converter = self.converters.get(name)
        return data if converter is None else converter.stored(data, notes)
