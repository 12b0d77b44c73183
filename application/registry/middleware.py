"""A generator function that is wrapped around every handler call."""

import inspect
from typing import Any

from ...domain import arguments
from ...domain.errors import ArgumentError
from .. import options


class Middleware:
    def __init__(self, function: Any) -> None:
        forms = function, type(function).__call__
        self.function = function
        self.name: str = getattr(function, "__name__", None) or arguments.shown(function)
        self.is_async = any(map(inspect.isasyncgenfunction, forms))
        if not (self.is_async or any(map(inspect.isgeneratorfunction, forms))):
            hint = " Leave out a decorator such as @contextmanager." * hasattr(
                function, "__wrapped__"
            )
            raise ArgumentError(
                "Middleware must be a generator function that yields exactly once, "
                f"where the handler is called.{hint}"
            )
        try:
            options.signature(function).bind(None)
        except TypeError as error:
            raise ArgumentError(f"Middleware is called with one argument, ctx: {error}.") from None
