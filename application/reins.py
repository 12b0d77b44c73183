"""`Reins`, the public face of an app. Each method hands its `Runtime` to a command or a query."""

import asyncio
import copy
import functools
from collections.abc import Callable, Coroutine, Iterable, Iterator, Mapping, Sequence
from datetime import datetime, tzinfo
from typing import Any, Concatenate, ParamSpec, Self, TypeVar, Unpack, overload

from ..domain import arguments
from ..domain.arguments import Duration
from ..domain.budgets.ledger import Charge, Usage
from ..domain.cached import cached_property
from ..domain.definitions.definition import Definition
from ..domain.errors import ArgumentError
from ..domain.events.settings import Overlap, Period
from ..domain.run.aggregate import RunEvent
from ..domain.status import RunSummary, WorkflowStatus
from ..domain.values.ids import RunId
from ..domain.values.receipts import Receipt
from ..infrastructure.inbox.relay import Relay
from ..infrastructure.store import Store
from .builder.workflow import Workflow, target_of
from .commands import (
    administering,
    budgeting,
    controlling,
    copying,
    correcting,
    dispatching,
    scheduling,
    sessions,
    signalling,
    topping_up,
)
from .commands.sessions import Session
from .history import exports
from .history.event_stream import EventStream, LoggedEvent
from .options import CallOptions, RunOptions, defining
from .queries import forecasts, ledger, replies, results, run_search, run_status, shared_budgets
from .queries.chunks import ChunkStream
from .queries.forecasts import Forecast
from .queries.ledger import ChargeFilters
from .queries.run_search import Filters
from .queries.shared_budgets import SharedBudget
from .registry.blueprint import Blueprint
from .runtime import Lifespan, Runtime
from .streams.cursor import Chunk

AHandler = TypeVar("AHandler", bound=Callable[..., Any])


Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


class Reins:
    """An app: its handlers and workflows, and the database that holds its runs."""

    def __init__(
        self,
        url: str | Callable[[], str] | None = None,
        *,
        lifespan: Lifespan | None = None,
        default_limits: Mapping[str, int] | None = None,
        encryption_key: str | Sequence[str] | None = None,
    ) -> None:
        """Nothing connects until first use.

        `url` defaults to `$REINS_DATABASE_URL`, and then to `sqlite:///reins.db`. Each worker
        enters `lifespan()` once, and what it yields is `ctx.deps`. `default_limits` fills in the
        limits that a workflow does not set. `encryption_key`, or `$REINS_ENCRYPTION_KEY`,
        encrypts the events at rest: with the first key, if there are several. A function for `url`
        is asked before each call, and the app moves when its answer changes.
        """
        self._own = Runtime(url, lifespan, default_limits, encryption_key)

    @property
    def _runtime(self) -> Runtime:
        """For the calls that use the database."""
        return self._own.current()

    @overload
    def step(
        self, function: AHandler, /, *, name: str | None = None, **options: Unpack[CallOptions]
    ) -> AHandler: ...

    @overload
    def step(
        self, /, *, name: str | None = None, **options: Unpack[CallOptions]
    ) -> Callable[[AHandler], AHandler]: ...

    def step(
        self, function: Any = None, /, *, name: str | None = None, **options: Unpack[CallOptions]
    ) -> Any:
        """Register a sync or async function as a handler, and leave it callable."""

        def register(function: Any) -> Any:
            with defining(
                f"@app.step on {arguments.shown(getattr(function, '__name__', function))}"
            ):
                return self._own.registry.add_handler(function, name, options)

        return register if function is None else register(function)

    def middleware(self, function: AHandler) -> AHandler:
        """Wrap every handler call in a generator function of `ctx` that yields exactly once.

        It can be async, and sees the handler's exception. The first registered is outermost.
        """
        shown = arguments.shown(getattr(function, "__name__", function))
        with defining(f"@app.middleware on {shown}"):
            self._own.registry.add_middleware(function)
        return function

    def workflow(self, name: str) -> Workflow:
        """Begin a definition."""
        with defining("workflow()"):
            definition = Definition(name=arguments.name(name, "The name"))
        return Workflow(self, self._own.registry, Blueprint(definition))

    def register(self, workflow: Workflow) -> Workflow:
        """Have this app's workers publish the workflow, so that it can be dispatched by name."""
        with defining("register()"):
            if not isinstance(blueprint := target_of(workflow), Blueprint):
                raise ArgumentError(f"It needs a workflow, not {arguments.shown(workflow)}.")
            self._own.registry.add_workflow(blueprint)
        return workflow

    def dispatch(
        self,
        workflow_or_name: Workflow | str,
        state: object = None,
        idempotency_key: str | None = None,
        *,
        connection: object = None,
        **options: Unpack[RunOptions],
    ) -> str:
        """Start a run, and return its id once it is durable. A used key returns the original.

        With `connection`, the run and its key exist if and only if that transaction commits.
        """
        return dispatching.dispatch(
            self._runtime, target_of(workflow_or_name), state, idempotency_key, connection, options
        )

    def dispatch_many(
        self,
        workflow_or_name: Workflow | str,
        states: Iterable[object],
        idempotency_keys: Iterable[str | None] | None = None,
        *,
        connection: object = None,
        **options: Unpack[RunOptions],
    ) -> list[str]:
        """One run for each state, in few commits. Every state is checked before any run starts."""
        return dispatching.dispatch_many(
            self._runtime,
            target_of(workflow_or_name),
            states,
            idempotency_keys,
            connection,
            options,
        )

    def find_run(self, idempotency_key: str) -> str | None:
        """The id of the run that was dispatched with this key."""
        return run_search.find_run(self._runtime, idempotency_key)

    def session(
        self,
        workflow_or_name: Workflow | str,
        key: str,
        state: object = None,
        **options: Unpack[RunOptions],
    ) -> Session:
        """What `signal` takes in place of a run id: the key's unfinished run, or else a new one."""
        return sessions.session(self._own, target_of(workflow_or_name), key, state, options)

    def end_session(self, key: str) -> None:
        """Cancel the session's run if that is unfinished, and free the key."""
        sessions.end(self._runtime, key)

    def signal(
        self,
        run_id: RunId | Session,
        name: str,
        payload: object = None,
        idempotency_key: str | None = None,
        *,
        connection: object = None,
    ) -> Receipt:
        """Record one signal. An early one is kept until a wait uses it.

        If it would end a wait and so break a budget, this raises and nothing is recorded.
        With `connection`, it is sent if and only if that transaction commits, and a refusal
        after that is a `SignalRefused` event.
        """
        return signalling.signal(self._runtime, run_id, name, payload, idempotency_key, connection)

    def approve(
        self,
        run_id: RunId,
        data: object = None,
        *,
        step: str | None = None,
        idempotency_key: str | None = None,
        if_version: int | None = None,
    ) -> None:
        """Decide the open `wait_for_decision` that `step` names, or else the oldest.

        `if_version` is the `event_version` of the status that the person read. If the gate opened
        later, this raises `RunStateError`.
        """
        signalling.decide(
            self._runtime, run_id, "approved", data, step, idempotency_key, if_version
        )

    def reject(
        self,
        run_id: RunId,
        data: object = None,
        *,
        step: str | None = None,
        idempotency_key: str | None = None,
        if_version: int | None = None,
    ) -> None:
        """Like `approve`, with the outcome "rejected". The run goes on either way."""
        signalling.decide(
            self._runtime, run_id, "rejected", data, step, idempotency_key, if_version
        )

    def cancel(self, run_id: RunId, reason: str = "") -> None:
        """Stop a run and all its descendants. Steps that have a compensation are undone first."""
        controlling.cancel(self._runtime, run_id, reason)

    def pause(self, run_id: RunId, reason: str = "") -> None:
        """Start nothing more. Handlers that are running finish, and signals are kept."""
        controlling.pause(self._runtime, run_id, reason)

    def resume(self, run_id: RunId, reason: str = "") -> None:
        """Let a paused run go on."""
        controlling.resume(self._runtime, run_id, reason)

    def retry(self, run_id: RunId, reason: str = "") -> None:
        """Give a failed run fresh attempts, and likewise the failed children that it waits for."""
        controlling.retry(self._runtime, run_id, reason)

    def raise_budget(self, /, run_id: RunId, reason: str = "", **limits: int) -> None:
        """Record higher limits. A run that failed on one of them goes on from where it stopped."""
        controlling.raise_budget(self._runtime, run_id, reason, limits)

    def export(self, run_id: RunId) -> dict[str, Any]:
        """The run as JSON that loses nothing: its status, its definitions and its `events`."""
        return exports.export(self._runtime, run_id)

    def import_run(self, document: Mapping[str, Any]) -> str:
        """Load an export under its own id, whole or not at all. An unfinished run is paused."""
        return copying.import_run(self._runtime, document)

    def fork(self, run_id: RunId, at: int | None = None, state: object = None) -> str:
        """Start a run that goes on from the event `at`, or the latest, with `state` merged in."""
        return copying.fork(self._runtime, run_id, at, state)

    def workflow_status(self, run_id: RunId) -> WorkflowStatus:
        """All that is known of a run just now."""
        return run_status.workflow_status(self._runtime, run_id)

    def result(self, run_id: RunId, timeout: Duration | None = None) -> dict[str, Any]:
        """Wait for the run's final state."""
        return results.ResultWait(self._runtime, run_id, timeout).in_thread()

    def wait_for_reply(self, receipt: Receipt | str, timeout: Duration | None = None) -> Any:
        """Wait for the reply to a signal. Raises `NoReplyError` as soon as none will come."""
        return replies.ReplyWait(self._runtime, receipt, timeout).in_thread()

    def stream(self, run_id_or_receipt: RunId | Receipt, after: int = 0) -> Iterator[Chunk]:
        """What the run's handlers emit, past the position `after`, until the run ends.

        For a receipt: only the steps that answer that message, until its reply.
        """
        return iter(ChunkStream(self._runtime, run_id_or_receipt, after))

    def list_workflows(
        self, *, limit: int | None = None, **filters: Unpack[Filters]
    ) -> Iterator[RunSummary]:
        """The runs that match every filter, newest first. Pages are fetched as they are needed.

        To go on from where an earlier list stopped, give its last run's id as `before`.
        """
        return run_search.list_workflows(self._runtime, limit, filters)

    def count_workflows(self, **filters: Unpack[Filters]) -> int:
        """How many runs `list_workflows` would give."""
        return run_search.count_workflows(self._runtime, filters)

    def history(self, run_id: RunId) -> list[RunEvent]:
        """The run's events, in order."""
        return run_status.history(self._runtime, run_id)

    def replay(self, run_id: RunId, at: int | None = None) -> WorkflowStatus:
        """The status as of the event with the version `at`, from the events alone."""
        return run_status.replay(self._runtime, run_id, at)

    def events(
        self, after: int = 0, types: Iterable[str] | None = None, follow: bool = False
    ) -> Iterator[LoggedEvent]:
        """The events past the position `after`, of all runs. `follow` then waits for more."""
        return iter(EventStream(self._runtime, after, types, follow))

    def set_current(self, name: str, definition_hash: str, reason: str = "") -> None:
        """Choose the definition that dispatches by name get, as after a bad deploy."""
        administering.set_current(self._runtime, name, definition_hash, reason)

    def pause_queue(self, name: str, reason: str = "") -> None:
        """Start no handler on this queue. Those that are running finish."""
        administering.set_queue(self._runtime, name, reason, is_paused=True)

    def resume_queue(self, name: str, reason: str = "") -> None:
        """Let the queue's handlers start again."""
        administering.set_queue(self._runtime, name, reason, is_paused=False)

    def set_cost_unit(self, unit: str | None) -> None:
        """Show costs to people as "usd", or with a word such as "tokens". None shows numbers."""
        budgeting.set_cost_unit(self._runtime, unit)

    def set_shared_budget(
        self,
        name: str,
        max_cost_units: int,
        per: Period | None = None,
        timezone: str | tzinfo = "UTC",
        warn_at: float | None = None,
    ) -> None:
        """Cap the runs that are charged to this name, together. What was spent stays counted."""
        terms = budgeting.terms(max_cost_units, per, timezone, warn_at)
        budgeting.set_shared_budget(self._runtime, name, terms)

    def set_budget_template(
        self,
        pattern: str,
        max_cost_units: int,
        per: Period | None = None,
        timezone: str | tzinfo = "UTC",
        warn_at: float | None = None,
    ) -> None:
        """Make each name that fits a pattern such as "user:*" a shared budget of its own."""
        terms = budgeting.terms(max_cost_units, per, timezone, warn_at)
        budgeting.set_budget_template(self._runtime, pattern, terms)

    def top_up(
        self, name: str, cost_units: int, reason: str = "", idempotency_key: str | None = None
    ) -> None:
        """Raise a shared budget for this period, or for good if it has none. Its runs go on."""
        topping_up.top_up(self._runtime, name, cost_units, reason, idempotency_key)

    def shared_budget(self, name: str) -> SharedBudget:
        """A shared budget's limit, and how much of it is used."""
        return shared_budgets.shared_budget(self._runtime, name)

    def list_shared_budgets(self) -> list[SharedBudget]:
        """Every shared budget, in the order of their names."""
        return shared_budgets.list_shared_budgets(self._runtime)

    def charges(self, **filters: Unpack[ChargeFilters]) -> Iterator[Charge]:
        """The ledger's charges that match every filter, oldest first.

        `since` is inclusive and `until` exclusive. Pages are fetched as they are needed.
        """
        return ledger.charges(self._runtime, filters)

    def correct_charge(self, charge_id: str, cost_units: int, reason: str = "") -> None:
        """Set a hold's true figure, by adding a correction for the difference. It stops no run."""
        correcting.correct_charge(self._runtime, charge_id, cost_units, reason)

    def usage(
        self,
        by: Sequence[str] = (),
        timezone: str | tzinfo = "UTC",
        **filters: Unpack[ChargeFilters],
    ) -> list[Usage]:
        """Sums over the ledger, purged runs included, in the order of their keys.

        `by` takes "shared_budget", "tenant", "workflow", "step", "day", "month" and "label:NAME".
        """
        return ledger.usage(self._runtime, by, timezone, filters)

    def forecast(
        self, /, workflow_name: str, since: datetime | None = None, **limits: int
    ) -> Forecast:
        """What these limits would have done to the workflow's ended runs."""
        return forecasts.forecast(self._runtime, workflow_name, since, limits)[0]

    def set_group_capacity(self, group: str, cost_units: int | None) -> None:
        """Limit the summed cost of the group's running attempts. None lifts the limit."""
        administering.set_group_capacity(self._runtime, group, cost_units)

    def schedule(
        self,
        name: str,
        workflow: Workflow | str,
        cron: str,
        timezone: str | tzinfo = "UTC",
        state: object = None,
        *,
        overlap: Overlap = "allow",
        **options: Unpack[RunOptions],
    ) -> None:
        """Start one run per tick. Ticks that were missed while no worker ran start one in all.

        With `overlap="skip"`, a tick starts nothing while the last run is unfinished. Calling it
        again with the same arguments changes nothing.
        """
        scheduling.schedule(
            self._runtime, name, target_of(workflow), cron, timezone, state, overlap, options
        )

    def unschedule(self, name: str) -> None:
        """Start no more runs. Those that were started go on."""
        scheduling.unschedule(self._runtime, name)

    def purge(self, run_id: RunId) -> None:
        """Erase an ended run and its descendants, all or nothing. What they spent stays counted.

        Their idempotency keys can then be used again. Of a chain that goes on, only this link is
        erased. A run that is too damaged to be cancelled need not have ended.
        """
        controlling.purge(self._runtime, run_id)

    def set_retention(self, duration: Duration | None) -> None:
        """Have workers purge the trees that ended longer ago than this. None keeps every run."""
        administering.set_retention(self._runtime, duration)

    @cached_property
    def aio(self) -> "AsyncCalls":
        """The same calls, as coroutines that never block the loop."""
        return AsyncCalls(self)

    def close(self) -> None:
        """Close the connections. A later call would open new ones."""
        self._own.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Reins on {self._own.database.location}>"


def runtime_of(app: Reins, *, as_it_is: bool = False) -> Runtime:
    """For workers, interfaces and the sandbox. It is no method, because it is not public."""
    return app._own if as_it_is else app._runtime  # noqa: SLF001


def twin_of(app: Reins, store: Store) -> Reins:
    """An app with the same code, on another database."""
    twin = Reins.__new__(Reins)
    twin._own = copy.copy(runtime_of(app))  # noqa: SLF001
    runtime_of(twin).use(store)
    return twin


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
    """`app.aio`: each call runs in a thread, apart from the waits, which hold none."""

    def __init__(self, app: Reins) -> None:
        self._app = app

    dispatch = _threaded(Reins.dispatch)
    dispatch_many = _threaded(Reins.dispatch_many)
    register = _threaded(Reins.register)
    find_run = _threaded(Reins.find_run)
    signal = _threaded(Reins.signal)
    end_session = _threaded(Reins.end_session)
    approve = _threaded(Reins.approve)
    reject = _threaded(Reins.reject)
    cancel = _threaded(Reins.cancel)
    pause = _threaded(Reins.pause)
    resume = _threaded(Reins.resume)
    retry = _threaded(Reins.retry)
    raise_budget = _threaded(Reins.raise_budget)
    workflow_status = _threaded(Reins.workflow_status)
    count_workflows = _threaded(Reins.count_workflows)
    history = _threaded(Reins.history)
    replay = _threaded(Reins.replay)
    export = _threaded(Reins.export)
    import_run = _threaded(Reins.import_run)
    fork = _threaded(Reins.fork)
    purge = _threaded(Reins.purge)
    set_retention = _threaded(Reins.set_retention)
    set_current = _threaded(Reins.set_current)
    pause_queue = _threaded(Reins.pause_queue)
    resume_queue = _threaded(Reins.resume_queue)
    set_cost_unit = _threaded(Reins.set_cost_unit)
    set_shared_budget = _threaded(Reins.set_shared_budget)
    set_budget_template = _threaded(Reins.set_budget_template)
    top_up = _threaded(Reins.top_up)
    shared_budget = _threaded(Reins.shared_budget)
    list_shared_budgets = _threaded(Reins.list_shared_budgets)
    correct_charge = _threaded(Reins.correct_charge)
    usage = _threaded(Reins.usage)
    forecast = _threaded(Reins.forecast)
    set_group_capacity = _threaded(Reins.set_group_capacity)
    schedule = _threaded(Reins.schedule)
    unschedule = _threaded(Reins.unschedule)
    close = _threaded(Reins.close)

    async def list_workflows(
        self, *, limit: int | None = None, **filters: Unpack[Filters]
    ) -> list[RunSummary]:
        """As a list, since iterating would block. Page with `limit` and `before`."""
        return await asyncio.to_thread(lambda: [*self._app.list_workflows(limit=limit, **filters)])

    def charges(self, **filters: Unpack[ChargeFilters]) -> ledger.ChargeStream:
        """Read it with `async for`, or await it for a list."""
        return ledger.ChargeStream(runtime_of(self._app), filters)

    def events(
        self, after: int = 0, types: Iterable[str] | None = None, follow: bool = False
    ) -> EventStream:
        """Read it with `async for`, or await it for a list."""
        return EventStream(runtime_of(self._app), after, types, follow)

    def stream(self, run_id_or_receipt: RunId | Receipt, after: int = 0) -> ChunkStream:
        """Read it with `async for`, or await it for a list. It holds no thread while it waits."""
        return ChunkStream(runtime_of(self._app), run_id_or_receipt, after)

    async def result(self, run_id: RunId, timeout: Duration | None = None) -> dict[str, Any]:
        """Wait for the run's final state."""
        return await results.ResultWait(runtime_of(self._app), run_id, timeout).in_coroutine()

    async def wait_for_reply(self, receipt: Receipt | str, timeout: Duration | None = None) -> Any:
        """Wait for the reply to a signal."""
        return await replies.ReplyWait(runtime_of(self._app), receipt, timeout).in_coroutine()

    def session(
        self,
        workflow_or_name: Workflow | str,
        key: str,
        state: object = None,
        **options: Unpack[RunOptions],
    ) -> Session:
        """No coroutine, since it only makes a value. Awaiting that gives it again."""
        return self._app.session(workflow_or_name, key, state, **options)
