"""How a workflow written as code calls handlers: with their own options, or with others."""

from collections.abc import Awaitable, Callable, Iterable
from itertools import islice
from typing import Any, Concatenate, ParamSpec, TypeVar, TypeVarTuple, overload

from ...application.builder import steps
from ...application.options import Overrides
from ...domain import arguments
from ...domain.definitions.steps.base import RESULT
from ...domain.definitions.steps.gathering import Mode
from ...domain.errors import ArgumentError
from ...domain.values import codec, sizes
from ...domain.values.notes import notes_of
from ..handlers.context import Context
from .calls import CodeInvocation
from .execution import Execution
from .requests import ITEMS, Request

P = ParamSpec("P")
R = TypeVar("R")
Ts = TypeVarTuple("Ts")


class StepCalls:
    def __init__(self, execution: Execution, options: Overrides = ()) -> None:
        self._execution = execution
        self._options = options

    @overload
    async def step(
        self, handler: Callable[P, Awaitable[R]], /, *args: P.args, **kwargs: P.kwargs
    ) -> R: ...
    @overload
    async def step(self, handler: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R: ...
    @overload
    async def step(
        self,
        handler: Callable[Concatenate[Context, P], Awaitable[R]],
        /,
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> R: ...
    @overload
    async def step(
        self, handler: Callable[Concatenate[Context, P], R], /, *args: P.args, **kwargs: P.kwargs
    ) -> R: ...
    @overload
    async def step(self, handler: Callable[[*Ts, Context], Awaitable[R]], /, *args: *Ts) -> R: ...
    @overload
    async def step(self, handler: Callable[[*Ts, Context], R], /, *args: *Ts) -> R: ...
    @overload
    async def step(self, handler: str, /, *args: Any, **kwargs: Any) -> Any: ...

    async def step(self, handler: Any, /, *args: Any, **kwargs: Any) -> Any:  # type: ignore[misc]
        """Call a handler; `ctx` is supplied. Raises `StepFailedError` when its attempts run out."""
        found = self._execution.registry.handler(handler)
        request = Request(found.step(self._options), invocation=CodeInvocation(args, kwargs))
        result = await self._execution.ask(request)
        return found.restored("return", codec.decode(result), notes_of(result))

    @overload
    async def for_each(
        self,
        items: Iterable[Any],
        handler: Callable[..., Awaitable[R]],
        /,
        *,
        mode: Mode = ...,
        quorum: int | None = ...,
        concurrency: int | None = ...,
        **kwargs: Any,
    ) -> list[R]: ...
    @overload
    async def for_each(
        self,
        items: Iterable[Any],
        handler: Callable[..., R],
        /,
        *,
        mode: Mode = ...,
        quorum: int | None = ...,
        concurrency: int | None = ...,
        **kwargs: Any,
    ) -> list[R]: ...

    async def for_each(
        self,
        items: Iterable[Any],
        handler: Any,
        /,
        *,
        mode: Mode = "all",
        quorum: int | None = None,
        concurrency: int | None = None,
        **kwargs: Any,
    ) -> list[Any]:
        """Call the handler with each element as `item`, and with `kwargs`. Results are in order."""
        found, listed = self._execution.registry.handler(handler), as_list(items)
        single = found.step(self._options)
        step = steps.for_each(single.call, ITEMS, RESULT, mode, quorum, concurrency)
        step = step.model_copy(update={"name": single.name})
        # Like other arguments, the items stay with the function. The run needs only their number.
        blanks = {ITEMS: codec.encode([None] * len(listed), "The items")}
        results = await self._execution.ask(
            Request(step, blanks, CodeInvocation((), kwargs, listed))
        )
        notes = notes_of(results)
        return [
            found.restored("return", result, notes.get(at))
            for at, result in enumerate(codec.decode(results))
        ]


def as_list(items: Iterable[Any]) -> list[Any]:
    """A set's order differs between processes, and text is more likely a slip than a list."""
    if isinstance(items, str | bytes | set | frozenset) or not isinstance(items, Iterable):
        raise ArgumentError(f"The items must be a list, not {arguments.shown(items)}.")
    is_whole = isinstance(items, list | tuple)
    return list(items if is_whole else islice(items, sizes.MAX_ITEMS + 1))
