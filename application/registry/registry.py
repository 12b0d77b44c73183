"""The code that one app holds. A worker runs nothing that is not here."""

import functools
from collections.abc import Callable, Hashable, Mapping
from typing import Any

from ...domain import arguments
from ...domain.definitions.call import Call
from ...domain.errors import ArgumentError
from ...infrastructure import fork_safety
from .. import options
from ..conversion.annotations import Converter
from .blueprint import Blueprint, Function
from .direct_calls import DirectCalls
from .handlers import Handler
from .middleware import Middleware

HandlerRef = Callable[..., Any] | str


class Registry:
    def __init__(self) -> None:
        self.handlers: dict[str, Handler] = {}
        self.middleware: tuple[Middleware, ...] = ()
        self.workflows: list[Blueprint] = []
        self.functions: dict[str, Function] = {}
        """Of the workflows written as code, by their definitions' `code_key`."""
        self.payload_models: dict[tuple[str, str, str], Converter] = {}
        """By workflow, signal and JSON Schema."""
        self.revision = 0
        """Grows with each handler and workflow, so that a running worker notices them."""
        self.direct_calls = DirectCalls()
        self._names: dict[Hashable, str] = {}
        self._lock = fork_safety.Lock()

    def add_handler(self, function: Any, name: object, given: Mapping[str, object]) -> Any:
        """Returns what stands for the handler from now on: as a rule, the function itself."""
        if not callable(function):
            raise ArgumentError(
                f"It needs a function, not {arguments.shown(function)}. A name goes in name=."
            )
        name = arguments.name(getattr(function, "__name__", None) if name is None else name, "name")
        handler = Handler(function, Call(handler=name, **options.call_fields(given, least_cost=1)))
        with self._lock:
            if name in self.handlers:
                raise ArgumentError(f"There is already a handler named {name!r}.")
            if not isinstance(function, Hashable) or function in self._names:
                function = functools.update_wrapper(functools.partial(function), function)
            self.handlers[name], self._names[function] = handler, name
            self.direct_calls.add_handler(handler.function, name)
            self.revision += 1
        return function

    def add_middleware(self, function: object) -> None:
        with self._lock:
            self.middleware += (Middleware(function),)

    def handler(self, ref: object) -> Handler:
        name = self._names.get(ref, ref) if isinstance(ref, Hashable) else None
        if not isinstance(name, str) or name not in self.handlers:
            shown = arguments.shown(getattr(ref, "__name__", ref))
            raise ArgumentError(
                f"{shown} is not a handler of this app. Register it with @app.step."
            )
        return self.handlers[name]

    def add_workflow(self, blueprint: Blueprint) -> None:
        definition = blueprint.definition
        definition.check_complete()
        with self._lock:
            if definition.code_key and blueprint.function:
                known = self.functions.setdefault(definition.code_key, blueprint.function)
                if known is not blueprint.function:
                    raise ArgumentError(
                        f"There is already code for {definition.name!r} at the version "
                        f"{definition.version!r}. Give this function another .version()."
                    )
            self.workflows.append(blueprint)
            self.revision += 1
