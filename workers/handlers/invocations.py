"""How a handler is called for a step of the builder, and how its result is stored."""

import copy
from typing import Any, Protocol

from ...application.registry.handlers import Handler
from ...domain.cached import cached_property
from ...domain.definitions.steps.handlers import ForEach, Parallel, Undo, branch_output
from ...domain.run.step_run import StepRun
from ...domain.values import codec
from ...domain.values.notes import Notes, notes_of
from ...domain.values.state import Update
from .context import Context
from .large_values import LARGE_BYTES
from .lazy_dict import LazyDict, with_own_values

Arguments = tuple[tuple[Any, ...], dict[str, Any]]

_MOST_BYTES_COPIED_EAGERLY = 256 * 1024


class Invocation(Protocol):
    """The calls of one step run. They are prepared beside the handler, so that may be slow."""

    def has_large_arguments(self, handler: Handler) -> bool: ...

    def arguments(self, handler: Handler, index: int, ctx: Context | None) -> Arguments: ...

    def output(self, handler: Handler, index: int, result: object) -> Update | bytes: ...


class StepInvocation:
    def __init__(self, step_run: StepRun) -> None:
        self._step = step = step_run.step
        self._state = step_run.input
        self._has_items = isinstance(step, ForEach)
        is_large = step_run.input.size * (step_run.size - 1) > _MOST_BYTES_COPIED_EAGERLY
        self._is_lazy = is_large and self._has_items
        self._is_decoded = False

    def has_large_arguments(self, handler: Handler) -> bool:
        if self._state.contents_size < LARGE_BYTES:
            return False
        if self._is_lazy:
            return not self._is_decoded
        return self._has_items or "state" in handler.parameters

    def arguments(self, handler: Handler, index: int, ctx: Context | None) -> Arguments:
        wanted = handler.parameters
        given: dict[str, Any] = {}
        if "state" in wanted:
            given["state"] = self._own_state(handler)
        if self._has_items and "item" in wanted:
            item = copy.deepcopy(self._items[index])
            given["item"] = handler.restored("item", item, self._item_notes.get(index))
        if self._has_items and "index" in wanted:
            given["index"] = index
        if ctx:
            given["ctx"] = ctx
        self._is_decoded = True
        return (), given

    def output(self, handler: Handler, index: int, result: object) -> Update | bytes:
        step, what = self._step, f"The result of {handler.name!r}"
        if isinstance(step, ForEach):
            return codec.encode(result, what, within=(step.result_key, index))
        if isinstance(step, Undo):
            return Update()
        update = Update.of_result(result, what)
        return branch_output(update) if isinstance(step, Parallel) else update

    def _own_state(self, handler: Handler) -> Any:
        given = self._state
        state = LazyDict.of(self._shared, given.get) if self._is_lazy else given.decoded()
        if converter := handler.converters.get("state"):
            state = with_own_values(state, converter.keys) if self._is_lazy else state
            return converter.stored(state, self._state_notes)
        return state

    @cached_property
    def _items(self) -> Any:
        assert isinstance(self._step, ForEach)
        return self._state.get(self._step.items_key)

    @cached_property
    def _state_notes(self) -> Notes:
        return self._state.notes()

    @cached_property
    def _item_notes(self) -> Notes:
        assert isinstance(self._step, ForEach)
        return notes_of(self._state.entries[self._step.items_key])

    @cached_property
    def _shared(self) -> dict[str, Any]:
        return self._state.decoded()
