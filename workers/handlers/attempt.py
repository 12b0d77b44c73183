"""One call of a handler. It runs on a thread or the loop, and talks to the engine by reports."""

import asyncio
import inspect
import os
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import Future
from functools import partial
from typing import Any

from ...application.registry.handlers import Handler
from ...application.registry.middleware import Middleware
from ...domain.budgets.ledger import Spent
from ...domain.commands import attempts
from ...domain.commands.attempts import Ticket
from ...domain.definitions.steps.handlers import Undo
from ...domain.errors import ReinsError
from ...domain.failure import Failure
from ...domain.run import status_report
from ...domain.run.aggregate import Run
from ...domain.run.step_run import StepRun
from ...infrastructure import tracing
from ...infrastructure.chunks.writer import ChunkWriter, Emitter
from ...infrastructure.database.base import Database
from ..telemetry import logs
from ..telemetry.spans import AttemptSpan
from . import failures, layers, reports
from .context import Context, LazyContext, context_source, current_context
from .invocations import Invocation
from .large_values import LARGE_BYTES, in_turn, off_the_loop, size_of
from .output import StoredOutput
from .placements import Placement, Withdrawal
from .reports import AttemptState, KeptPlace, Report

_HUGE_BYTES = 4 * 2**20


class Attempt(AttemptState):
    def __init__(
        self,
        run: Run,
        step_run: StepRun,
        ticket: Ticket,
        handler: Handler,
        middleware: Sequence[Middleware],
        invocation: Invocation,
        send: Callable[[Report], None],
        chunks: ChunkWriter,
        result_sizes: dict[str, int],
        database: Database,
    ) -> None:
        timeout = step_run.call(ticket.task).timeout
        super().__init__(run.id, ticket, handler, step_run.step.name, timeout)
        self.is_cancelled = False
        self.is_charged = False
        """Whether the worker has made room for a large result."""
        self.task: asyncio.Task[Any] | None = None
        self._exit: BaseException | None = None
        self._unanswered: dict[Future[int], Placement] = {}
        self._middleware = middleware
        self._invocation = invocation
        self._send = send
        self._result_sizes = result_sizes
        self._process = os.getpid()
        self._span = AttemptSpan(run, step_run, ticket.task) if tracing.is_on() else None
        self.budget = status_report.budget_of(run)
        step, number = step_run.step, step_run.running[ticket.task].failures + 1
        original = attempts.key(run, step.original_visit, 0) if isinstance(step, Undo) else None
        self._identity = number, attempts.key(run, ticket.visit, ticket.task), original
        self._chunks = chunks
        self._database = database
        self._outputs: list[StoredOutput] = []
        """Empty until a context is asked for. If threads race to add one, the first counts."""
        self._is_closed = False

    def run(self, deps: object, loop: asyncio.AbstractEventLoop) -> None:
        self._begin(deps)
        is_large = self._invocation.has_large_arguments(self.handler)
        if not (call := in_turn(self._prepare, deps) if is_large else self._prepare(deps)):
            return
        try:
            if self._middleware:
                inner = partial(self._call_to_its_end, loop, *call)
                result = layers.call(self._middleware, _own_context(), inner)
            else:
                result = self.handler.function(*call[0], **call[1])
            if inspect.isawaitable(result):  # A decorator or an object has hidden that it is async.
                asyncio.run_coroutine_threadsafe(self._await(result), loop)
                return
        except BaseException as error:  # noqa: BLE001 (it is recorded as the attempt's failure)
            self._end(self._failure(error))
        else:
            is_large = self._note_size(result)
            self._end(in_turn(self._success, result) if is_large else self._success(result))

    async def run_async(self, deps: object) -> None:
        self._begin(deps)
        is_large = self._invocation.has_large_arguments(self.handler)
        if call := await off_the_loop(self._prepare, deps) if is_large else self._prepare(deps):
            await self._await(self._call(*call))

    def give_back(self) -> None:
        """The handler was never called."""
        self._send(reports.Deferral(self, 0))

    def close_with(self, report: Report) -> None:
        """Send it once the attempt's chunks and checkpoint are stored. It can add no more."""
        self._is_closed = True
        if not self._outputs:
            self._send(report)
        else:
            has_succeeded = isinstance(report, reports.Success)
            self._outputs[0].end(partial(self._send_stored, report), has_succeeded=has_succeeded)

    def require_no_own_lock(self) -> None:
        self._database.require_no_own_lock()

    def place(self, amount: int, labels: dict[str, str], *, may_wait: bool) -> Future[int]:
        (asked_at, queued, way_out), self.kept_place = self.kept_place or KeptPlace(), None
        report = Placement(
            self, amount, labels, may_wait, asked_at=asked_at, queued=queued, way_out=way_out
        )
        self.is_concurrent |= bool(self._unanswered)
        self._unanswered[report.answer] = report
        report.answer.add_done_callback(self._unanswered.pop)
        self._send(report)
        return report.answer

    def withdraw(self, placement: Future[int]) -> None:
        if report := self._unanswered.get(placement):
            report.is_withdrawn = True
            self._send(Withdrawal(self))

    def settle(self, hold: int, spent: Spent) -> Future[None]:
        if self._identity[2] is None:  # A compensation's spending is not counted.
            # The handler may look before the commit, which then gives the exact figure.
            self.budget = {
                **self.budget,
                "cost_units": self.budget["cost_units"] + spent.cost_units,
            }
        self._send(report := reports.Settlement(self, hold, spent))
        return report.answer

    async def _call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> object:
        if self._middleware:
            inner = partial(self.handler.function, *args, **kwargs)
            return await layers.call_async(self._middleware, _own_context(), inner)
        return await self.handler.function(*args, **kwargs)

    def _call_to_its_end(
        self, loop: asyncio.AbstractEventLoop, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> object:
        """Middleware was entered on this thread, so the thread waits for a hidden coroutine."""

        async def awaited(awaitable: Awaitable[object]) -> tuple[object, BaseException | None]:
            self._note_task()
            try:
                return await awaitable, None
            except BaseException as error:  # noqa: BLE001 (it is raised again on the thread)
                return None, self._exit or error

        result = self.handler.function(*args, **kwargs)
        if inspect.isawaitable(result):
            result, error = asyncio.run_coroutine_threadsafe(awaited(result), loop).result()
            if error is not None:
                raise error
        return result

    def _note_task(self) -> None:
        self.task = asyncio.current_task()
        if self.is_cancelled and self.task:  # It was on its way here from a thread.
            self.task.cancel()

    async def _await(self, awaitable: Awaitable[object]) -> None:
        self._note_task()
        try:
            result = await awaitable
        except BaseException as error:  # noqa: BLE001 (it is recorded as the attempt's failure)
            self._end(self._failure(self._exit or error))
        else:
            is_large = self._note_size(result)
            self._end(
                await off_the_loop(self._success, result) if is_large else self._success(result)
            )

    def exit_with(self, error: BaseException) -> None:
        """Under `asyncio.run`, this would have cancelled the handler and ended the program."""
        if self.task is None or self.task.done():
            logs.stray_exit(self.run_id, self.step, error)
        elif self._exit is None:
            self._exit = error
            self.task.cancel()

    def _note_size(self, result: object) -> bool:
        """Returns whether it is large. The other calls of its handler must know that at once."""
        if is_large := (size := size_of(result)) >= LARGE_BYTES:
            self._result_sizes[self.handler.name] = size
        return is_large

    def _new_context(self, deps: object) -> Context:
        if not self._outputs:
            output = StoredOutput(self._chunks, Emitter(self.run_id, self.ticket, self.step))
            self._outputs.append(output)
            if self._is_closed:
                self._outputs[0].end(lambda loss: None, has_succeeded=False)
        return Context(self.run_id, self.step, *self._identity, deps, self, self._outputs[0])

    def _begin(self, deps: object) -> None:
        logs.current_run_id.set(self.run_id)
        context_source.set(LazyContext(self._new_context, deps))
        if self._span:
            self._span.begin()

    def _prepare(self, deps: object) -> tuple[tuple[Any, ...], dict[str, Any]] | None:
        # An attempt that was opened just before its handler first returned so much goes back.
        lacks_room = self._result_sizes.get(self.handler.name, 0) >= _HUGE_BYTES
        if self.is_cancelled or (lacks_room and not self.is_charged):
            self._end(reports.Deferral(self, 0))
            return None
        ctx = current_context() if "ctx" in self.handler.parameters else None
        try:
            return self._invocation.arguments(self.handler, self.ticket.task, ctx)
        except BaseException as error:  # noqa: BLE001 (a validator is the user's code too)
            self._end(failures.final_report(self, error))
            return None

    def _end(self, report: Report) -> None:
        # Its task and its errors refer back to it, so it may linger. Its input must not.
        del self._invocation
        self.refusals.clear()
        if self._span:
            self._span.end(*(("cancelled", None) if self.is_cancelled else _outcome_of(report)))
        self.close_with(report)

    def _send_stored(self, report: Report, loss: ReinsError | None) -> None:
        if loss and isinstance(report, reports.Success):
            report = reports.FailedAttempt(self, Failure.of_exception(loss, self.step))
        self._send(report)

    def _success(self, result: object) -> Report:
        try:
            output = self._invocation.output(self.handler, self.ticket.task, result)
        except BaseException as error:  # noqa: BLE001 (a serialiser is the user's code too)
            return failures.final_report(self, error)
        return reports.Success(self, output)

    def _failure(self, error: BaseException) -> Report:
        if os.getpid() != self._process:
            failures.end_forked_child(error)
        return failures.report(self, error)


def _own_context() -> Context:
    ctx = current_context()
    assert ctx is not None
    return ctx


def _outcome_of(report: Report) -> tuple[str, Failure | None]:
    match report:
        case reports.FailedAttempt():
            return "failed", report.failure
        case reports.UncaughtRefusal():
            return "failed", Failure.of_exception(report.refused.error, None)
        case _:
            return "deferred" if isinstance(report, reports.Deferral) else "completed", None
