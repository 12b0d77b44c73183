"""How a handler is called for a step of the builder, and how its result is stored."""

import copy
from typing import Any, Protocol

from ...application.registry.handlers import Handler
from ...domain.cached import cached_property
from ...domain.definitions.steps.handlers import ForEach, Parallel, Undo, branch_output
from ...domain.run.step_run import StepRun
from ...domain.values import codec
from ...domain.values.state import Update
from .context import Context
from .lazy_dict import LazyDict

Arguments = tuple[tuple[Any, ...], dict[str, Any]]

_MOST_BYTES_COPIED_EAGERLY = 256 * 1024


class Invocation(Protocol):
    """The calls of one step run. Both methods run beside the handler, so they may be slow."""

    def arguments(self, handler: Handler, index: int, ctx: Context | None) -> Arguments: ...

    def output(self, handler: Handler, index: int, result: object) -> Update | bytes: ...


class StepInvocation:
    def __init__(self, step_run: StepRun) -> None:
        self._step = step = step_run.step
        self._state = step_run.input
        self._items = step_run.input.get(step.items_key) if isinstance(step, ForEach) else None
        is_large = step_run.input.size * (step_run.size - 1) > _MOST_BYTES_COPIED_EAGERLY
        self._is_lazy = is_large and self._items is not None

    def arguments(self, handler: Handler, index: int, ctx: Context | None) -> Arguments:
        wanted = handler.parameters
        given: dict[str, Any] = {}
        if "state" in wanted:
            lazy = self._is_lazy
            state = LazyDict(self._shared, self._state.get) if lazy else self._state.decoded()
            given["state"] = handler.converted("state", state)
        if self._items is not None and "item" in wanted:
            given["item"] = handler.converted("item", copy.deepcopy(self._items[index]))
        if self._items is not None and "index" in wanted:
            given["index"] = index
        if ctx:
            given["ctx"] = ctx
        return (), given

    def output(self, handler: Handler, index: int, result: object) -> Update | bytes:
        step, what = self._step, f"The result of {handler.name!r}"
        if isinstance(step, ForEach):
            return codec.encode(result, what, within=(step.result_key, index))
        if isinstance(step, Undo):
            return Update()
        update = Update.of_result(result, what)
        return branch_output(update) if isinstance(step, Parallel) else update

    @cached_property
    def _shared(self) -> dict[str, Any]:
        return self._state.decoded()
