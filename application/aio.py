"""`app.aio`: each call runs in a thread, apart from `result`, whose wait holds none."""

import asyncio
import contextlib
import functools
from collections.abc import Callable, Coroutine, Iterable
from typing import Any, Concatenate, ParamSpec, TypeVar, Unpack

from ..domain.arguments import Duration
from ..domain.ids import RunId
from ..domain.status import RunSummary
from ..infrastructure.relay import Relay
from .app import Reins
from .event_stream import EventStream
from .querying import Filters
from .results import ResultWait

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


def _threaded(
    call: Callable[Concatenate[Reins, Parameters], Result],
) -> Callable[Concatenate["AsyncCalls", Parameters], Coroutine[Any, Any, Result]]:
    @functools.wraps(call)
    async def coroutine(
        self: "AsyncCalls", /, *args: Parameters.args, **kwargs: Parameters.kwargs
    ) -> Result:
        bound = functools.partial(call, self._app, *args, **kwargs)
        if kwargs.get("connection") is None:
            return await asyncio.to_thread(bound)
        return await Relay().serve(bound)

    return coroutine


class AsyncCalls:
    def __init__(self, app: Reins) -> None:
        self._app = app

    dispatch = _threaded(Reins.dispatch)
    dispatch_many = _threaded(Reins.dispatch_many)
    register = _threaded(Reins.register)
    find_run = _threaded(Reins.find_run)
    signal = _threaded(Reins.signal)
    approve = _threaded(Reins.approve)
    reject = _threaded(Reins.reject)
    cancel = _threaded(Reins.cancel)
    pause = _threaded(Reins.pause)
    resume = _threaded(Reins.resume)
    retry = _threaded(Reins.retry)
    raise_budget = _threaded(Reins.raise_budget)
    workflow_status = _threaded(Reins.workflow_status)
    history = _threaded(Reins.history)
    replay = _threaded(Reins.replay)
    export = _threaded(Reins.export)
    import_run = _threaded(Reins.import_run)
    fork = _threaded(Reins.fork)
    purge = _threaded(Reins.purge)
    set_current = _threaded(Reins.set_current)
    pause_queue = _threaded(Reins.pause_queue)
    resume_queue = _threaded(Reins.resume_queue)
    set_shared_budget = _threaded(Reins.set_shared_budget)
    shared_budget = _threaded(Reins.shared_budget)
    list_shared_budgets = _threaded(Reins.list_shared_budgets)
    set_group_capacity = _threaded(Reins.set_group_capacity)
    schedule = _threaded(Reins.schedule)
    unschedule = _threaded(Reins.unschedule)
    close = _threaded(Reins.close)

    async def list_workflows(
        self, *, limit: int | None = None, **filters: Unpack[Filters]
    ) -> list[RunSummary]:
        """As a list, since iterating would block. Page with `limit` and `before`."""
        return await asyncio.to_thread(lambda: [*self._app.list_workflows(limit=limit, **filters)])

    def events(
        self, after: int = 0, types: Iterable[str] | None = None, follow: bool = False
    ) -> EventStream:
        """Read it with `async for`, or await it for a list."""
        return EventStream(self._app, after, types, follow)

    async def result(self, run_id: RunId, timeout: Duration | None = None) -> dict[str, Any]:
        """Wait for the run's final state."""
        wait, ended = ResultWait(self._app, run_id, timeout), asyncio.Event()
        loop = asyncio.get_running_loop()
        with wait.subscription(lambda: loop.call_soon_threadsafe(ended.set)):
            while (state := await asyncio.to_thread(wait.look)) is None:
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(ended.wait(), wait.pause())
                ended.clear()
        return state
