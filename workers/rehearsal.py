"""Calling a handler again with the input that it had, outside any worker. Nothing is recorded."""

import asyncio
import contextlib
import inspect
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, replace
from typing import Any

from ..application.core import Core
from ..application.handlers import Handler
from ..application.replays import History
from ..domain import reports
from ..domain.budget import Budget
from ..domain.commands import attempts
from ..domain.errors import ArgumentError
from ..domain.events.base import StepOpener, VisitEvent
from ..domain.events.tasks import AttemptStarted
from ..domain.run import Run
from ..domain.steps.handlers import Undo
from ..domain.visit import Visit
from .code.execution import Execution, Mismatch
from .context import Context
from .invocations import Invocation, StepInvocation

Caller = Callable[[Callable[..., Any], tuple[Any, ...], dict[str, Any]], Any]


class LocalLedger:
    """Holds are refused and counted as a run would, against a budget that is only in memory."""

    def __init__(self, budget: Budget, state_size: int, *, is_cancelled: bool = False) -> None:
        self.is_cancelled = is_cancelled
        self._budget = budget
        self._state_size = state_size

    @property
    def budget(self) -> dict[str, int]:
        return self._budget.shown(self._state_size)

    def place(self, amount: int, *, may_wait: bool) -> Future[int]:
        """A hold's number is its amount, which is all that settling it needs."""
        budget, placed = self._budget, Future[int]()
        budget.require("max_cost_units", budget.cost_units + budget.reserved + budget.held + amount)
        budget.held += amount
        placed.set_result(amount)
        return placed

    def settle(self, hold: int, amount: int) -> Future[None]:
        self._budget.held -= hold
        self._budget.cost_units += amount
        settled = Future[None]()
        settled.set_result(None)
        return settled


@dataclass(frozen=True, slots=True)
class Rehearsal:
    app: Core
    run: Run
    """As it stood when the attempt began."""
    visit: Visit
    index: int
    handler: Handler
    invocation: Invocation

    @property
    def attempt(self) -> int:
        task = self.visit.running.get(self.index) or self.visit.waiting.get(self.index)
        return task.failures + 1 if task else 1

    def perform(self, call: Caller) -> object:
        """What the handler returns. It is refused, as by a worker, if it could not be stored."""
        with asyncio.Runner() as loop:
            stack, lifespan = contextlib.AsyncExitStack(), self.app._lifespan
            deps = loop.run(stack.enter_async_context(lifespan())) if lifespan else None
            try:
                ctx = self._context(deps) if "ctx" in self.handler.parameters else None
                given = self.invocation.arguments(self.handler, self.index, ctx)
                result = call(self.handler.function, *given)
                result = loop.run(result) if inspect.iscoroutine(result) else result
            finally:
                loop.run(stack.aclose())
        self.invocation.output(self.handler, self.index, result)
        return result

    def _context(self, deps: object) -> Context:
        run, step = self.run, self.visit.step
        budget = replace(
            run.progress.budget, held=0, reserved=self.visit.call(self.index).cost_units
        )
        ledger = LocalLedger(budget, reports.budget_of(run)["public_state_bytes"])
        original = attempts.key(run, step.original_visit, 0) if isinstance(step, Undo) else None
        key = attempts.key(run, self.visit.number, self.index)
        return Context(run.id, step.name, self.attempt, key, original, deps, ledger)


def prepare(app: Core, history: History, item: int | None = None) -> Rehearsal:
    """The call that the history's last event is about or, failing that, the one that led to it."""
    number, index, version = _locate(history, item)
    run = (history := history.up_to(version)).run()
    visit = run.progress.visits[number]
    if not visit.step.calls():
        raise ArgumentError(
            f"The step {visit.step.name!r} is a {visit.step.kind}: it has no handler."
        )
    if index >= visit.size:
        raise ArgumentError(f"{visit.step.name!r} has {visit.size} items, so none is at {index}.")
    handler = app._registry.handler(visit.call(index).handler)
    invocation = _replayed(app, history, run, number) if run.definition.code else None
    return Rehearsal(app, run, visit, index, handler, invocation or StepInvocation(visit))


def _locate(history: History, item: int | None) -> tuple[int, int, int]:
    """The visit, the task, and the version at which that began or else was last waiting to."""
    starts, last_open = dict[tuple[int, int], int](), dict[int, int]()
    latest = (0, 0)
    for event, run in history.folds():
        last_open |= dict.fromkeys(run.progress.visits, run.version)
        if isinstance(event, AttemptStarted):
            starts[event.visit, event.index] = run.version
        elif isinstance(event, StepOpener) and event.started_by:
            starts[run.progress.visit_count, 0] = run.version
        if isinstance(event, VisitEvent) and event.visit in last_open:
            latest = (event.visit, getattr(event, "index", 0))
        elif run.progress.visit_count > latest[0] and run.progress.visit_count in last_open:
            latest = (run.progress.visit_count, 0)
    number, index = latest[0], latest[1] if item is None else item
    if not number:
        raise ArgumentError(f"By event {len(history.events)}, the code had asked for no step.")
    return number, index, starts.get((number, index), last_open[number])


def _replayed(app: Core, history: History, run: Run, number: int) -> Invocation:
    """A step's arguments are not stored. The function makes them again, from recorded results."""
    definition = run.definition
    if definition.code_key not in app._registry.functions:
        raise ArgumentError(
            f"The app lacks the code of {definition.name!r} at the version {definition.version!r}."
        )
    execution = Execution(run, app._registry)
    try:
        execution.follow(history.events, run)
        return execution.invocation(number)
    except Mismatch as mismatch:
        raise ArgumentError(f"The code does not fit the run: {mismatch}.") from None
    finally:
        execution.close()
