"""Calling a handler again with the input that it had, outside any worker. Nothing is recorded."""

import asyncio
import contextvars
import inspect
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager, AsyncExitStack
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from ...application.history.run_history import History
from ...application.registry.handlers import Handler
from ...application.runtime import Runtime
from ...domain.commands import attempts
from ...domain.definitions.steps.handlers import Then, Undo
from ...domain.errors import ArgumentError
from ...domain.events.base import StepEvent, StepOpener, TaskEvent
from ...domain.events.code import StepRequested
from ...domain.events.copies import Forked
from ...domain.events.tasks import AttemptStarted
from ...domain.run.aggregate import Run
from ...domain.run.step_run import StepRun
from ...domain.values import codec
from ..code.calls import CodeInvocation
from ..code.execution import Mismatch
from ..code.workflow_run import new_execution
from ..handlers import layers
from ..handlers.context import Context, LocalAccount, context_source
from ..handlers.invocations import Arguments, Invocation, StepInvocation
from ..handlers.output import LocalOutput

Watch = Callable[[Handler, Arguments], AbstractContextManager[object]]
"""Entered just before the handler is called, and left once it has ended."""


@dataclass(frozen=True, slots=True)
class DebugCall:
    runtime: Runtime
    run: Run
    """As it stood when the attempt began."""
    step_run: StepRun
    index: int
    handler: Handler
    invocation: Invocation

    @property
    def attempt(self) -> int:
        task = self.step_run.running.get(self.index) or self.step_run.waiting.get(self.index)
        return task.failures + 1 if task else 1

    def __str__(self) -> str:
        step = self.step_run.step
        item = "" if isinstance(step, Then) else f"[{self.index}]"
        return (
            f"{self.handler.name!r} as attempt {self.attempt} of the step {step.name!r}{item}, "
            f"with the run as it was at event {self.run.version}"
        )

    def perform(self, watch: Watch) -> Any:
        """What the handler returns, as it would be stored. What could not be is refused."""
        handler, lifespan = self.handler, self.runtime.lifespan
        middleware = self.runtime.registry.middleware
        with asyncio.Runner() as loop:
            stack = AsyncExitStack()
            deps = loop.run(stack.enter_async_context(lifespan())) if lifespan else None
            try:
                ctx = self._context(deps)
                declared = ctx if "ctx" in handler.parameters else None
                args, kwargs = given = self.invocation.arguments(handler, self.index, declared)
                inside = contextvars.copy_context()
                inside.run(context_source.set, lambda: ctx)

                def call() -> Any:
                    with watch(handler, given):
                        result = handler.function(*args, **kwargs)
                        if inspect.isawaitable(result):
                            return loop.run(_awaited(result), context=contextvars.copy_context())
                        return result

                async def call_async() -> Any:
                    with watch(handler, given):
                        return await handler.function(*args, **kwargs)

                if handler.is_async:
                    result = loop.run(
                        layers.call_async(middleware, ctx, call_async), context=inside
                    )
                else:
                    result = inside.run(layers.call, middleware, ctx, call)
            finally:
                loop.run(stack.aclose())
        self.invocation.output(handler, self.index, result)
        is_kept = not isinstance(self.step_run.step, Undo)
        return codec.decode(codec.encode(result, "The result")) if is_kept else None

    def _context(self, deps: object) -> Context:
        run, step = self.run, self.step_run.step
        # Others' holds would have been waited for, and here they would never be settled.
        reserved = self.step_run.cost_due(self.index)
        budget = replace(run.progress.budget, held=0, reserved=reserved)
        account = LocalAccount(budget, run.progress.state.size)
        original = attempts.key(run, step.original_visit, 0) if isinstance(step, Undo) else None
        key = attempts.key(run, self.step_run.number, self.index)
        return Context(run.id, step.name, self.attempt, key, original, deps, account, LocalOutput())


async def _awaited(awaitable: Awaitable[Any]) -> Any:
    return await awaitable


class _Task(NamedTuple):
    visit: int
    number: int = 0


def prepare(runtime: Runtime, history: History, item: int | None = None) -> DebugCall:
    """The call that the history's last event is about or, failing that, the one that led to it."""
    task, version = _locate(history, item)
    run = (history := history.up_to(version)).run()
    step_run = run.progress.step_runs[task.visit]
    name = step_run.step.name
    if not step_run.step.calls():
        raise ArgumentError(
            f"The step {name!r} is a {step_run.step.kind}, so it has no handler. "
            "Choose another event."
        )
    if task.number >= step_run.size:
        raise ArgumentError(f"The step {name!r} has no item {task.number}: it has {step_run.size}.")
    handler = runtime.registry.handler(step_run.call(task.number).handler)
    invocation = _replayed(runtime, history, run, step_run) if run.definition.code else None
    return DebugCall(
        runtime, run, step_run, task.number, handler, invocation or StepInvocation(step_run)
    )


def replayed_arguments(runtime: Runtime, run: Run, visit: int) -> CodeInvocation:
    """Of a step that is open in this run, which is written as code."""
    history = History.of(runtime, run.id).up_to(run.version)
    return _replayed(runtime, history, run, run.progress.step_runs[visit])


def _locate(history: History, item: int | None) -> tuple[_Task, int]:
    """The task, and the version at which it last began, or else was last waiting to."""
    began, last_open, task = dict[_Task, int](), dict[int, int](), _Task(0)
    for event, run in history.folds():
        newest = run.progress.step_run_count
        last_open |= dict.fromkeys(run.progress.step_runs, event.version)
        if isinstance(event, AttemptStarted):
            began[_Task(event.visit, event.index)] = event.version
        elif isinstance(event, StepOpener) and event.started_by:
            began[_Task(newest)] = event.version
        elif isinstance(event, Forked):  # It has given the open steps another input.
            began.clear()

        if isinstance(event, TaskEvent):
            task = _Task(event.visit, event.index)
        elif isinstance(event, StepEvent) and event.visit in last_open:
            task = task if task.visit == event.visit else _Task(event.visit)
        elif isinstance(event, StepRequested) or not run.definition.code:
            task = task if task.visit == newest else _Task(newest)
    if not task.visit:
        raise ArgumentError(f"By event {len(history.events)}, the code had asked for no step.")
    task = task if item is None else task._replace(number=item)
    return task, began.get(task, last_open[task.visit])


def _replayed(runtime: Runtime, history: History, run: Run, step_run: StepRun) -> CodeInvocation:
    """A step's arguments are not stored. The function makes them again, from recorded results."""
    definition = run.definition
    if definition.code_key not in runtime.registry.functions:
        raise ArgumentError(
            f"The app lacks the code of {definition.name!r} at the version {definition.version!r}."
        )
    execution = new_execution(run, runtime.registry)
    try:
        execution.follow(history.events[execution.version :], run)
        return execution.invocation(step_run.number)
    except Mismatch as mismatch:
        raise ArgumentError(f"The code does not fit the run: {mismatch}.") from None
    finally:
        execution.close()
