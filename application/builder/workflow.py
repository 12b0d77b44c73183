"""The builder. Every call returns a new workflow, so one can be shared between threads."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import wraps
from typing import Any, Literal, Protocol, Self, TypeVar, Unpack, cast

from ...domain import arguments
from ...domain.arguments import Duration
from ...domain.budgets import stacks
from ...domain.definitions.steps.base import Step
from ...domain.definitions.steps.gathering import Mode
from ...domain.definitions.steps.handlers import Then
from ...domain.errors import ArgumentError
from .. import options
from ..options import CallOptions, DispatchOptions
from ..registry.blueprint import Blueprint, Function
from ..registry.handlers import ITEM_PARAMETERS, STEP_PARAMETERS
from ..registry.registry import HandlerRef, Registry
from . import steps
from .source_digest import source_digest

Method = TypeVar("Method", bound=Callable[..., Any])


def builder_call(method: Method) -> Method:
    """Report an argument that is bad, missing or unknown as a wrong definition."""

    @wraps(method)
    def checked(self: "Workflow", /, *args: Any, **kwargs: Any) -> Any:
        with options.defining(f"{method.__name__}() in the workflow {self.name!r}"):
            try:
                return method(self, *args, **kwargs)
            except TypeError:
                _require_fit(method, self, *args, **kwargs)
                raise

    return cast(Method, checked)


def _require_fit(method: Callable[..., Any], /, *args: Any, **kwargs: Any) -> None:
    try:
        inspect.signature(method).bind(*args, **kwargs)
    except TypeError as error:
        raise ArgumentError(f"The arguments do not fit: {error}.") from None


class Dispatcher(Protocol):
    """The app."""

    def dispatch(
        self, workflow: "Workflow", state: object, /, **options: Unpack[DispatchOptions]
    ) -> str: ...


class Workflow:
    """A definition, and how its runs are dispatched. Make one with `app.workflow(name)`."""

    __slots__ = ("_app", "_blueprint", "_registry")

    def __init__(self, app: Dispatcher, registry: Registry, blueprint: Blueprint) -> None:
        self._app = app
        self._registry = registry
        self._blueprint = blueprint

    @property
    def name(self) -> str:
        return self._blueprint.definition.name

    @property
    def definition_hash(self) -> str:
        """The SHA-256 of the name, version, limits and steps."""
        return self._blueprint.definition.hash

    def dispatch(self, state: object = None, **options: Unpack[DispatchOptions]) -> str:
        """Start a run, and return its id once it is durable."""
        return self._app.dispatch(self, state, **options)

    @builder_call
    def as_code(self, function: Function) -> Self:
        """Register `async def function(run, state)` as this workflow's steps."""
        if self._blueprint.definition.steps or self._blueprint.function:
            raise ArgumentError("The workflow already has its steps.")
        if not inspect.iscoroutinefunction(function) or not _takes_two(function):
            raise ArgumentError("It needs a function such as: async def agent(run, state).")
        blueprint = self._blueprint.redefined(code=source_digest(function))
        blueprint = replace(blueprint, function=function)
        self._registry.add_workflow(blueprint)
        return self._with(blueprint)

    @builder_call
    def version(self, version: str) -> Self:
        """Label the definition. For code, the label also picks the function that a run needs."""
        return self._redefined(version=arguments.name(version, "The version"))

    @builder_call
    def max_transitions(self, limit: int) -> Self:
        """Limit the completed steps, counting each pass through a loop."""
        return self._limited("max_transitions", limit)

    @builder_call
    def max_for_each_items(self, limit: int) -> Self:
        """Limit the items of any one `for_each`."""
        return self._limited("max_for_each_items", limit)

    @builder_call
    def max_state_bytes(self, limit: int) -> Self:
        """Limit the size of the public state, as CBOR."""
        return self._limited("max_state_bytes", limit)

    @builder_call
    def max_cost_units(self, limit: int) -> Self:
        """Limit the cost of the steps and items, with all that they spend."""
        return self._limited("max_cost_units", limit)

    @builder_call
    def max_started_workflows(self, limit: int) -> Self:
        """Limit the runs that this run starts."""
        return self._limited("max_started_workflows", limit)

    @builder_call
    def max_tree_cost_units(self, limit: int) -> Self:
        """Limit the cost of a run together with all its descendants."""
        return self._limited("max_tree_cost_units", limit)

    @builder_call
    def max_tree_workflows(self, limit: int) -> Self:
        """Limit the descendants of a run."""
        return self._limited("max_tree_workflows", limit)

    @builder_call
    def must_complete_within(self, duration: Duration) -> Self:
        """Fail a run that has not ended this long after its dispatch, even while it waits."""
        seconds = arguments.positive_seconds(duration, "The duration")
        return self._redefined(deadline_seconds=seconds)

    @builder_call
    def on_queue(self, name: str) -> Self:
        """Leave the handlers to the workers that serve this queue."""
        return self._with(self._blueprint.rerouted(queue=arguments.name(name, "The queue")))

    @builder_call
    def with_priority(self, priority: int) -> Self:
        """Higher goes first. The default is 0."""
        return self._with(self._blueprint.rerouted(priority=options.priority(priority)))

    @builder_call
    def charge_to(self, name: str | Sequence[str]) -> Self:
        """Also count the cost of a run and its descendants against one shared budget, or a list."""
        stack = stacks.checked(name, "The shared budget's name")
        return self._with(self._blueprint.rerouted(charge_to=stack))

    @builder_call
    def idempotency_key(self, key: str, strict: bool = False) -> Self:
        """Dispatch once per key. If `strict`, a used key raises unless the request is the same."""
        key = arguments.name(key, "The idempotency key")
        return self._with(replace(self._blueprint, idempotency_key=key, is_strict=strict))

    @builder_call
    def then(
        self,
        handler: HandlerRef,
        *,
        name: str | None = None,
        compensate: HandlerRef | None = None,
        **options: Unpack[CallOptions],
    ) -> Self:
        """Run one handler. If the run later fails or is cancelled, `compensate` undoes it."""
        find, undo = self._registry.handler, None
        call = find(handler).call_in_step(options, STEP_PARAMETERS)
        if compensate is not None:
            undo = find(compensate).call_in_step({"cost_units": 0}, STEP_PARAMETERS)
        return self._add(Then.of(call, undo), name)

    @builder_call
    def for_each(
        self,
        items_key: str,
        handler: HandlerRef,
        result_key: str,
        *,
        name: str | None = None,
        mode: Mode = "all",
        quorum: int | None = None,
        failures_key: str | None = None,
        concurrency: int | None = None,
        **options: Unpack[CallOptions],
    ) -> Self:
        """Run the handler for each item of a list in the state, and store the outputs in order."""
        call = self._registry.handler(handler).call_in_step(options, ITEM_PARAMETERS)
        step = steps.for_each(call, items_key, result_key, mode, quorum, concurrency, failures_key)
        return self._add(step, name)

    @builder_call
    def parallel(
        self, *handlers: HandlerRef, name: str | None = None, **options: Unpack[CallOptions]
    ) -> Self:
        """Run the handlers side by side as one transition, and merge their results in order."""
        if not handlers:
            raise ArgumentError("It needs at least one handler.")
        if isinstance(handlers[0], list | tuple):
            raise ArgumentError("Give the handlers one by one, as in parallel(a, b).")
        found = map(self._registry.handler, handlers)
        branches = tuple(handler.call_in_step(options, STEP_PARAMETERS) for handler in found)
        return self._add(steps.parallel(branches), name)

    @builder_call
    def delay(self, duration: Duration, *, name: str | None = None) -> Self:
        """Wait on a durable timer, which holds no worker."""
        return self._add(steps.delay(duration), name)

    @builder_call
    def repeat_until(
        self,
        step_name: str,
        state_key: str,
        max_iterations: int | None = None,
        *,
        name: str | None = None,
    ) -> Self:
        """Go back to an earlier step until the key is true. At `max_iterations`, the run fails."""
        if arguments.name(step_name, "step_name") not in self._blueprint.step_names:
            raise ArgumentError(f"There is no earlier step named {step_name!r}.")
        return self._add(steps.repeat_until(step_name, state_key, max_iterations), name)

    @builder_call
    def wait_for_signal(
        self,
        signal: str | None = None,
        result_key: str | None = None,
        *,
        name: str | None = None,
        timeout: Duration | None = None,
        on_timeout: str | None = None,
        model: type | None = None,
    ) -> Self:
        """Wait for a signal. Its payload goes under `result_key`, or is merged into the state."""
        signal = name if signal is None else signal
        step = steps.wait_for_signal(
            self._registry, self.name, signal, model, result_key, timeout, on_timeout
        )
        return self._add(step, name)

    @builder_call
    def wait_for_signals(
        self,
        names: Sequence[str],
        mode: Literal["all", "any"] = "all",
        result_key: str | None = None,
        *,
        name: str | None = None,
        timeout: Duration | None = None,
        on_timeout: str | None = None,
    ) -> Self:
        """Wait for all of the signals, or for the first, and store the payloads by name."""
        return self._add(steps.wait_for_signals(names, mode, result_key, timeout, on_timeout), name)

    @builder_call
    def wait_for_decision(
        self,
        result_key: str = "decision",
        *,
        name: str | None = None,
        timeout: Duration | None = None,
        on_timeout: str | None = None,
    ) -> Self:
        """Wait for `app.approve` or `app.reject`, and store `{"outcome", "data"}`."""
        return self._add(steps.wait_for_decision(result_key, timeout, on_timeout), name)

    @builder_call
    def start_workflows(
        self,
        items_key: str,
        child: "Workflow | str",
        result_key: str = "started_workflow_ids",
        payload_key: str = "item",
        inherit_state: bool = False,
        *,
        name: str | None = None,
        key_field: str | None = None,
    ) -> Self:
        """Start one run for each item, all or none, and store their ids."""
        target, payload_key = target_of(child), arguments.state_key(payload_key, "payload_key")
        step = steps.start_workflows(
            target, items_key, result_key, payload_key, key_field, inherit_state
        )
        return self._add(step, name, target)

    @builder_call
    def wait_for_workflows(
        self,
        ids_key: str = "started_workflow_ids",
        result_key: str = "workflow_results",
        *,
        name: str | None = None,
        mode: Mode = "all",
        quorum: int | None = None,
        failures_key: str | None = None,
        select: Sequence[str] | None = None,
    ) -> Self:
        """Wait for the runs, and store their final states in the order of their ids."""
        step = steps.wait_for_workflows(ids_key, result_key, mode, quorum, select, failures_key)
        return self._add(step, name)

    @builder_call
    def start_agents(
        self,
        items_key: str,
        child: "Workflow | str",
        result_key: str = "agent_workflow_ids",
        payload_key: str = "agent_task",
        inherit_state: bool = False,
        *,
        name: str | None = None,
        key_field: str | None = None,
    ) -> Self:
        """`start_workflows`, with the keys that suit agents."""
        keys = (result_key, payload_key, inherit_state)
        return self.start_workflows(items_key, child, *keys, name=name, key_field=key_field)

    @builder_call
    def wait_for_agents(
        self,
        ids_key: str = "agent_workflow_ids",
        result_key: str = "agent_results",
        *,
        name: str | None = None,
        mode: Mode = "all",
        quorum: int | None = None,
        failures_key: str | None = None,
        select: Sequence[str] | None = None,
    ) -> Self:
        """`wait_for_workflows`, with the keys that suit agents."""
        rules: dict[str, Any] = {"mode": mode, "quorum": quorum, "failures_key": failures_key}
        return self.wait_for_workflows(ids_key, result_key, name=name, select=select, **rules)

    @builder_call
    def run_workflow(
        self, child: "Workflow | str", result_key: str, *, name: str | None = None
    ) -> Self:
        """Start one run with the current state, wait for it, and store its final state."""
        return self._add(steps.run_workflow(target := target_of(child), result_key), name, target)

    def _add(self, step: Step, name: str | None, child: object = None) -> Self:
        return self._with(self._blueprint.extended(step, name, child))

    def _limited(self, limit: str, value: int) -> Self:
        limits = self._blueprint.definition.limits | options.limits({limit: value})
        return self._redefined(limits=limits)

    def _redefined(self, **fields: object) -> Self:
        if self._blueprint.function and "version" in fields:
            raise ArgumentError("The version must come before as_code, since it names the code.")
        return self._with(self._blueprint.redefined(**fields))

    def _with(self, blueprint: Blueprint) -> Self:
        return type(self)(self._app, self._registry, blueprint)

    def __repr__(self) -> str:
        version = self._blueprint.definition.version
        return f"<Workflow {self.name!r}{f' {version!r}' if version else ''}>"


def target_of(given: Workflow | str) -> Blueprint | str:
    """What a dispatch, a schedule or a step starts."""
    return given._blueprint if isinstance(given, Workflow) else given  # noqa: SLF001


def _takes_two(function: Function) -> bool:
    try:
        options.signature(function).bind("run", "state")
    except TypeError:
        return False
    return True
