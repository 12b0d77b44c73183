"""The builder's calls that add a step."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Literal, Self, Unpack

from ..domain import arguments
from ..domain.arguments import Duration, state_key
from ..domain.errors import ArgumentError
from ..domain.state import END
from ..domain.steps.base import Step
from ..domain.steps.children import RunWorkflow, StartWorkflows, WaitForWorkflows
from ..domain.steps.flow import Delay, RepeatUntil
from ..domain.steps.gathering import Mode
from ..domain.steps.handlers import ForEach, Parallel, Then
from ..domain.steps.signals import WaitForDecision, WaitForSignal, WaitForSignals
from . import payloads, step_fields
from .blueprint import Blueprint
from .handlers import ITEM_PARAMETERS, STEP_PARAMETERS
from .options import CallOptions
from .registry import HandlerRef
from .step_fields import optional_count, optional_key
from .workflow_options import WorkflowOptions, builder_call


class WorkflowSteps(WorkflowOptions):
    __slots__ = ()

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
        find = self._app._registry.handler
        call = find(handler).call_in_step(options, STEP_PARAMETERS)
        undo = None
        if compensate is not None:
            undo = find(compensate).call_in_step({"cost_units": 0}, STEP_PARAMETERS)
        return self._add(Then, "then", name, call.handler, call=call, compensate=undo)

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
        call = self._app._registry.handler(handler).call_in_step(options, ITEM_PARAMETERS)
        fields = _gathering(result_key, mode, quorum, failures_key)
        fields["items_key"] = state_key(items_key, "items_key")
        fields["concurrency"] = optional_count(concurrency, "concurrency")
        return self._add(ForEach, "for_each", name, call.handler, call=call, **fields)

    @builder_call
    def parallel(
        self, *handlers: HandlerRef, name: str | None = None, **options: Unpack[CallOptions]
    ) -> Self:
        """Run the handlers side by side as one transition, and merge their results in order."""
        if not handlers:
            raise ArgumentError("It needs at least one handler.")
        if isinstance(handlers[0], list | tuple):
            raise ArgumentError("Give the handlers one by one, as in parallel(a, b).")
        found = map(self._app._registry.handler, handlers)
        branches = tuple(handler.call_in_step(options, STEP_PARAMETERS) for handler in found)
        return self._add(Parallel, "parallel", name, branches=branches)

    @builder_call
    def delay(self, duration: Duration, *, name: str | None = None) -> Self:
        """Wait on a durable timer, which holds no worker."""
        seconds = arguments.seconds(duration, "The duration")
        return self._add(Delay, "delay", name, seconds=seconds)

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
        fields: dict[str, Any] = {
            "step_name": step_name,
            "state_key": arguments.state_key(state_key, "state_key"),
            "max_iterations": optional_count(max_iterations, "max_iterations"),
        }
        return self._add(RepeatUntil, "repeat_until", name, **fields)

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
        signal = step_fields.signal_name(name if signal is None else signal)
        fields = step_fields.waiting(timeout, on_timeout)
        fields["result_key"] = optional_key(result_key, "result_key")
        if model is not None:
            workflow, registry = self._blueprint.definition.name, self._app._registry
            fields["payload_schema"] = payloads.declare(model, workflow, signal, registry)
        return self._add(WaitForSignal, "wait_for_signal", name, signal, signal=signal, **fields)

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
        signals = tuple(map(step_fields.signal_name, arguments.names(names, "names")))
        if not signals or len(set(signals)) < len(signals):
            raise ArgumentError("names must list at least one signal, and each only once.")
        for signal in () if result_key else signals:
            state_key(signal, "Without a result_key, a signal's name")
        fields = step_fields.waiting(timeout, on_timeout)
        fields["result_key"] = optional_key(result_key, "result_key")
        fields["mode"] = arguments.choice(mode, "mode", ("all", "any"))
        return self._add(WaitForSignals, "wait_for_signals", name, signals=signals, **fields)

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
        fields = step_fields.waiting(timeout, on_timeout)
        fields["result_key"] = state_key(result_key, "result_key")
        return self._add(WaitForDecision, "wait_for_decision", name, **fields)

    @builder_call
    def start_workflows(
        self,
        items_key: str,
        child: WorkflowOptions | str,
        result_key: str = "started_workflow_ids",
        payload_key: str = "item",
        inherit_state: bool = False,
        *,
        name: str | None = None,
        key_field: str | None = None,
    ) -> Self:
        """Start one run for each item, all or none, and store their ids."""
        fields, pinned = step_fields.child(child)
        fields["items_key"] = state_key(items_key, "items_key")
        fields["result_key"] = state_key(result_key, "result_key")
        fields["payload_key"] = state_key(payload_key, "payload_key")
        fields["inherit_state"] = bool(inherit_state)
        if key_field is not None:
            fields["key_field"] = arguments.name(key_field, "key_field")
        default = "start_agents" if payload_key == "agent_task" else None
        return self._pin(pinned)._add(StartWorkflows, "start_workflows", name, default, **fields)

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
        fields = _gathering(result_key, mode, quorum, failures_key)
        fields["ids_key"] = state_key(ids_key, "ids_key")
        fields["select"] = step_fields.selection(select)
        default = "wait_for_agents" if ids_key == "agent_workflow_ids" else None
        return self._add(WaitForWorkflows, "wait_for_workflows", name, default, **fields)

    @builder_call
    def start_agents(
        self,
        items_key: str,
        child: WorkflowOptions | str,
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
        self, child: WorkflowOptions | str, result_key: str, *, name: str | None = None
    ) -> Self:
        """Start one run with the current state, wait for it, and store its final state."""
        fields, pinned = step_fields.child(child)
        fields["result_key"] = state_key(result_key, "result_key")
        return self._pin(pinned)._add(RunWorkflow, "run_workflow", name, **fields)

    def _pin(self, children: tuple[Blueprint, ...]) -> Self:
        return self._with(replace(self._blueprint, children=self._blueprint.children + children))

    def _add(
        self,
        step: Callable[..., Step],
        kind: str,
        name: str | None,
        default_name: str | None = None,
        **fields: Any,
    ) -> Self:
        blueprint, names = self._blueprint, self._blueprint.step_names.copy()
        if blueprint.function:
            raise ArgumentError("A workflow written as code takes its steps from its function.")
        if name is None:
            name = stem = default_name or kind
            while name in names:
                names[stem] += 1
                name = f"{stem}_{names[stem]}"
        elif (name := arguments.name(name, "name")) in names:
            raise ArgumentError(f"There is already a step named {name!r}.")
        if name == END:
            raise ArgumentError(f"The name {END!r} is END, which finishes the run.")
        names[name] = 1
        steps = (*blueprint.definition.steps, step(kind=kind, name=name, **fields))
        return self._with(replace(blueprint.redefined(steps=steps), step_names=names))


def _gathering(result_key: str, mode: Mode, quorum: object, failures_key: object) -> dict[str, Any]:
    if failures_key is not None and failures_key == result_key:
        raise ArgumentError("failures_key and result_key must differ.")
    return step_fields.gathering(mode, quorum) | {
        "result_key": state_key(result_key, "result_key"),
        "failures_key": optional_key(failures_key, "failures_key"),
    }
