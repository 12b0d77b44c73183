"""`run`, the first argument of a workflow written as code."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import suppress
from datetime import datetime
from functools import cache
from itertools import islice
from random import Random
from typing import Any, Concatenate, ParamSpec, TypeVar, TypeVarTuple, overload
from uuid import UUID

from ...application import options
from ...application.builder import steps
from ...application.builder.workflow import Workflow, target_of
from ...application.registry import annotations, signal_models
from ...application.registry.annotations import Converter
from ...application.registry.blueprint import Function
from ...application.registry.registry import Registry
from ...domain import arguments
from ...domain.arguments import Duration
from ...domain.definitions.steps.base import RESULT
from ...domain.definitions.steps.gathering import Mode
from ...domain.errors import ArgumentError
from ...domain.run.aggregate import Run
from ...domain.values import codec, ids
from ...domain.values.ids import RunId
from ...domain.values.notes import notes_of
from ...domain.values.state import State
from ..handlers.context import Context
from ..telemetry import logs
from .calls import CodeInvocation
from .execution import Execution
from .requests import ITEMS, Request

P = ParamSpec("P")
R = TypeVar("R")
Ts = TypeVarTuple("Ts")


class WorkflowRun:
    """Each call that is awaited is one transition, and gives the same answer on every replay."""

    def __init__(self, execution: Execution) -> None:
        self._execution = execution
        self._random: Random | None = None

    @property
    def id(self) -> str:
        return self._execution.run_id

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
        request = Request(found.step, invocation=CodeInvocation(args, kwargs))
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
        found, listed = self._execution.registry.handler(handler), _listed(items)
        step = steps.for_each(found.call, ITEMS, RESULT, mode, quorum, concurrency)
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

    async def sleep(self, duration: Duration) -> None:
        """Wait on a durable timer."""
        await self._execution.sleep(duration)

    @overload
    async def wait_for_signal(
        self, name: str, timeout: Duration | None = ..., *, model: type[R]
    ) -> R: ...
    @overload
    async def wait_for_signal(self, name: str, timeout: Duration | None = ...) -> Any: ...

    async def wait_for_signal(
        self, name: str, timeout: Duration | None = None, *, model: type | None = None
    ) -> Any:
        """The signal's payload, as `model` if one is given. Raises `SignalTimeoutError`."""
        execution = self._execution
        step = steps.wait_for_signal(
            execution.registry, execution.workflow, name, model, RESULT, timeout
        )
        payload = await execution.ask(Request(step))
        if model is None:
            return codec.decode(payload)
        return signal_models.converter(model, step.signal).decoded(payload)

    async def wait_for_decision(
        self, name: str = "decision", timeout: Duration | None = None
    ) -> dict[str, Any]:
        """`{"outcome", "data"}`, from `app.approve` or `app.reject`."""
        step = steps.wait_for_decision(RESULT, timeout, name=name)
        return dict(codec.decode(await self._execution.ask(Request(step))))

    async def start_workflows(
        self,
        items: Iterable[Any],
        child: Workflow | str,
        payload_key: str | None = "item",
        *,
        key_field: str | None = None,
    ) -> list[str]:
        """Start one run per item, all or none. With no `payload_key`, an item is its state."""
        target = target_of(child)
        step = steps.start_workflows(target, ITEMS, RESULT, payload_key, key_field)
        step = step.model_copy(update={"name": step.child})
        given = {ITEMS: codec.encode(_listed(items), "The items")}
        return list(codec.decode(await self._execution.ask(Request(step, given, child=target))))

    async def wait_for_workflows(
        self,
        run_ids: Iterable[RunId],
        *,
        mode: Mode = "all",
        quorum: int | None = None,
        select: Sequence[str] | None = None,
    ) -> list[dict[str, Any]]:
        """The final states of the runs, in the order of their ids."""
        step = steps.wait_for_workflows(ITEMS, RESULT, mode, quorum, select)
        given = {ITEMS: codec.encode([*map(ids.run_id, _listed(run_ids))], "The run ids")}
        return list(codec.decode(await self._execution.ask(Request(step, given))))

    def set_state(self, data: object = None, /, **keys: object) -> None:
        """Merge a mapping, a model or keywords into the public state."""
        self._execution.publish(data)
        self._execution.publish(keys)

    def now(self) -> datetime:
        """The time, in UTC, of the last event that the function was told of."""
        self._execution.loop.clock_readings += 1
        return self._execution.now

    def random(self) -> float:
        """A number from 0 up to 1. It follows from the run's id, so it is no secret."""
        return self._generator().random()

    def uuid(self) -> UUID:
        return UUID(int=self._generator().getrandbits(128), version=4)

    def patched(self, patch: str) -> bool:
        """False, for good, in a run that had passed this point before the call was added."""
        return self._execution.patched(arguments.name(patch, "The patch's id"))

    def _generator(self) -> Random:
        self._execution.require_inside()
        self._random = self._random or Random(self._execution.seed)
        return self._random


def new_execution(run: Run, registry: Registry) -> Execution:
    function = registry.functions[run.definition.code_key or ""]

    async def main(execution: Execution, state: State) -> Any:
        logs.current_run_id.set(execution.run_id)
        converter, data = _state_converter(function), state.decoded()
        given = converter.stored(data, state.notes()) if converter else data
        return await function(WorkflowRun(execution), given)

    return Execution(run, registry, main)


@cache
def _state_converter(function: Function) -> Converter | None:
    with suppress(IndexError):
        state = list(options.signature(function).parameters.values())[1]
        return annotations.converter(function, state.annotation, "The initial state")
    return None


def _listed(items: Iterable[Any]) -> list[Any]:
    """A set's order differs between processes, and text is more likely a slip than a list."""
    if isinstance(items, str | bytes | set | frozenset) or not isinstance(items, Iterable):
        raise ArgumentError(f"The items must be a list, not {arguments.shown(items)}.")
    is_whole = isinstance(items, list | tuple)
    return list(items if is_whole else islice(items, codec.MAX_ITEMS + 1))
