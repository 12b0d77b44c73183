"""`run`, the first argument of a workflow written as code."""

import asyncio
import weakref
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import datetime
from functools import cache
from random import Random
from typing import Any, NoReturn, TypeVar, Unpack, overload
from uuid import UUID

from ...application import options
from ...application.builder import steps
from ...application.builder.workflow import Workflow, target_of
from ...application.conversion import annotations
from ...application.conversion.annotations import Converter
from ...application.options import StepOptions
from ...application.registry import signal_models
from ...application.registry.blueprint import Function
from ...application.registry.registry import Registry
from ...domain import arguments
from ...domain.arguments import Duration
from ...domain.definitions.steps.base import RESULT
from ...domain.definitions.steps.gathering import Mode
from ...domain.definitions.steps.signals import ABOUT, WaitForSignal
from ...domain.run.aggregate import Run
from ...domain.values import codec, ids
from ...domain.values.ids import RunId
from ...domain.values.receipts import ReceiptId
from ...domain.values.state import State
from ..telemetry import logs
from .event_loop import Loop
from .execution import Execution
from .messages import Message
from .requests import ITEMS, Request
from .step_calls import StepCalls, as_list

R = TypeVar("R")


class WorkflowRun(StepCalls):
    """Each call that is awaited is one transition, and gives the same answer on every replay."""

    def __init__(self, execution: Execution) -> None:
        super().__init__(execution)
        self._random: Random | None = None

    @property
    def id(self) -> str:
        return self._execution.run_id

    @property
    def is_replaying(self) -> bool:
        """Whether the function has been here before. Only logs and traces may depend on it."""
        return not self._execution.loop.is_live

    def options(self, **given: Unpack[StepOptions]) -> StepCalls:
        """Its `step` and `for_each` use these in place of the handler's name and options."""
        return StepCalls(self._execution, options.overrides(given))

    async def sleep(self, duration: Duration) -> None:
        """Wait on a durable timer."""
        await self._execution.sleep(duration)

    async def sleep_until(self, when: datetime) -> None:
        """Wait for a fixed time, which needs a time zone. One that has passed ends at once."""
        await self._execution.ask(Request(steps.sleep_until(when)))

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
        step = self._signal_wait(name, timeout, model)
        return _payload(await self._execution.ask(Request(step)), step.signal, model)

    @overload
    async def receive(
        self, name: str, timeout: Duration | None = ..., *, model: type[R]
    ) -> Message[R]: ...
    @overload
    async def receive(
        self, name: str, timeout: Duration | None = ..., model: type | None = ...
    ) -> Message[Any]: ...

    async def receive(
        self, name: str, timeout: Duration | None = None, model: type | None = None
    ) -> Message[Any]:
        """As `wait_for_signal`, but the `Message` has a `reply` for whoever sent it."""
        execution, step = self._execution, self._signal_wait(name, timeout, model)
        outcome = execution.ask(Request(step.model_copy(update={"expects_reply": True})))
        visit = execution.requests.count
        payload = _payload(await outcome, step.signal, model)
        receipt = ReceiptId(execution.addressee, execution.replies.owed[visit])
        # A step's arguments are copied. With a bound method, so would the whole execution be.
        return Message(payload, str(receipt), lambda value: execution.reply(visit, value))

    async def wait_for_decision(
        self, name: str = "decision", timeout: Duration | None = None, *, about: object = None
    ) -> dict[str, Any]:
        """`{"outcome", "data"}`, from `app.approve` or `app.reject`. The status shows `about`."""
        step = steps.wait_for_decision(RESULT, timeout, name=name)
        given = {} if about is None else {ABOUT: codec.encode_data(about, "A decision's `about`")}
        return dict(codec.decode(await self._execution.ask(Request(step, given))))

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
        given = {ITEMS: codec.encode(as_list(items), "The items")}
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
        given = {ITEMS: codec.encode([*map(ids.run_id, as_list(run_ids))], "The run ids")}
        return list(codec.decode(await self._execution.ask(Request(step, given))))

    async def start_over(self, state: object = None) -> NoReturn:
        """Call the function again from the top, with this state. Replays begin there too."""
        while True:
            await self._execution.start_over(state)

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

    def _signal_wait(self, name: str, timeout: object, model: type | None) -> WaitForSignal:
        registry, workflow = self._execution.registry, self._execution.workflow
        return steps.wait_for_signal(registry, workflow, name, model, RESULT, timeout)

    def _generator(self) -> Random:
        self._execution.require_inside()
        self._random = self._random or Random(self._execution.seed)
        return self._random


def current_run() -> WorkflowRun | None:
    """The `run` of the workflow's function that is calling, or None anywhere else."""
    loop = asyncio._get_running_loop()
    return loop.run() if isinstance(loop, Loop) else None


def _payload(encoded: bytes, signal: str, model: type | None) -> Any:
    if model is None:
        return codec.decode(encoded)
    return signal_models.converter(model, signal).decoded(encoded)


def new_execution(run: Run, registry: Registry) -> Execution:
    function = registry.functions[run.definition.code_key or ""]

    async def main(execution: Execution, state: State) -> Any:
        logs.current_run_id.set(execution.run_id)
        converter, data = _state_converter(function), state.decoded()
        given = converter.stored(data, state.notes()) if converter else data
        execution.loop.run = weakref.ref(own := WorkflowRun(execution))
        return await function(own, given)

    return Execution(run, registry, main)


@cache
def _state_converter(function: Function) -> Converter | None:
    with suppress(IndexError):
        state = list(options.signature(function).parameters.values())[1]
        return annotations.converter(function, state.annotation, "The initial state")
    return None
