"""Making steps from a caller's arguments. The builder and workflows as code both come here.

Each function checks the arguments of one kind of step, and gives the step its usual name.
"""

from typing import Any, get_args

from ...domain import arguments
from ...domain.arguments import optional, state_key
from ...domain.definitions.call import Call
from ...domain.definitions.steps.children import RunWorkflow, StartWorkflows, WaitForWorkflows
from ...domain.definitions.steps.flow import Delay, RepeatUntil
from ...domain.definitions.steps.gathering import Mode
from ...domain.definitions.steps.handlers import ForEach, Parallel
from ...domain.definitions.steps.signals import (
    DECISION,
    WaitForDecision,
    WaitForSignal,
    WaitForSignals,
)
from ...domain.errors import ArgumentError
from ..registry import signal_models
from ..registry.blueprint import Blueprint
from ..registry.registry import Registry


def for_each(
    call: Call,
    items_key: object,
    result_key: object,
    mode: object,
    quorum: object,
    concurrency: object,
    failures_key: object = None,
) -> ForEach:
    return ForEach(
        kind="for_each",
        name=call.handler,
        call=call,
        **_gathering(result_key, mode, quorum, failures_key),
        items_key=state_key(items_key, "items_key"),
        concurrency=optional(arguments.count, concurrency, "concurrency"),
    )


def parallel(branches: tuple[Call, ...]) -> Parallel:
    return Parallel(kind="parallel", name="parallel", branches=branches)


def delay(duration: object, name: str = "delay") -> Delay:
    return Delay(kind="delay", name=name, seconds=arguments.seconds(duration, "The duration"))


def sleep_until(when: object) -> Delay:
    until = arguments.due_time(when, "The time to sleep until")
    return Delay(kind="delay", name="sleep_until", seconds=0, until=until)


def repeat_until(step_name: object, key: object, max_iterations: object) -> RepeatUntil:
    return RepeatUntil(
        kind="repeat_until",
        name="repeat_until",
        step_name=arguments.name(step_name, "step_name"),
        state_key=state_key(key, "state_key"),
        max_iterations=optional(arguments.count, max_iterations, "max_iterations"),
    )


def wait_for_signal(
    registry: Registry,
    workflow: str,
    signal: object,
    model: object,
    result_key: object,
    timeout: object,
    on_timeout: object = None,
) -> WaitForSignal:
    name, fields = signal_name(signal), _waiting(timeout, on_timeout)
    fields["result_key"] = optional(state_key, result_key, "result_key")
    if model is not None:
        fields |= signal_models.declare(model, workflow, name, registry)
    return WaitForSignal(kind="wait_for_signal", name=name, signal=name, **fields)


def wait_for_signals(
    names: object, mode: object, result_key: object, timeout: object, on_timeout: object
) -> WaitForSignals:
    signals = tuple(map(signal_name, arguments.names(names, "names")))
    if not signals or len(set(signals)) < len(signals):
        raise ArgumentError("names must list at least one signal, and each only once.")
    for signal in () if result_key else signals:
        state_key(signal, "Without a result_key, a signal's name")
    fields = _waiting(timeout, on_timeout)
    fields["result_key"] = optional(state_key, result_key, "result_key")
    fields["mode"] = arguments.choice(mode, "mode", ("all", "any"))
    return WaitForSignals(
        kind="wait_for_signals", name="wait_for_signals", signals=signals, **fields
    )


def wait_for_decision(
    result_key: object,
    timeout: object,
    on_timeout: object = None,
    name: object = "wait_for_decision",
) -> WaitForDecision:
    return WaitForDecision(
        kind="wait_for_decision",
        name=arguments.name(name, "name"),
        **_waiting(timeout, on_timeout),
        result_key=state_key(result_key, "result_key"),
    )


def start_workflows(
    child: Blueprint | str,
    items_key: object,
    result_key: object,
    payload_key: object,
    key_field: object,
    inherit_state: object = False,
) -> StartWorkflows:
    return StartWorkflows(
        kind="start_workflows",
        name="start_agents" if payload_key == "agent_task" else "start_workflows",
        **_child(child),
        items_key=state_key(items_key, "items_key"),
        result_key=state_key(result_key, "result_key"),
        payload_key=optional(state_key, payload_key, "payload_key"),
        inherit_state=bool(inherit_state),
        key_field=optional(arguments.name, key_field, "key_field"),
    )


def wait_for_workflows(
    ids_key: object,
    result_key: object,
    mode: object,
    quorum: object,
    select: object,
    failures_key: object = None,
) -> WaitForWorkflows:
    return WaitForWorkflows(
        kind="wait_for_workflows",
        name="wait_for_agents" if ids_key == "agent_workflow_ids" else "wait_for_workflows",
        **_gathering(result_key, mode, quorum, failures_key),
        ids_key=state_key(ids_key, "ids_key"),
        select=optional(arguments.names, select, "select"),
    )


def run_workflow(child: Blueprint | str, result_key: object) -> RunWorkflow:
    return RunWorkflow(
        kind="run_workflow",
        name="run_workflow",
        **_child(child),
        result_key=state_key(result_key, "result_key"),
    )


def signal_name(value: object) -> str:
    name = arguments.name(value, "A signal's name")
    if name == DECISION:
        raise ArgumentError(f"The signal {name!r} is kept for approve() and reject().")
    return name


def _gathering(
    result_key: object, mode: object, quorum: object, failures_key: object
) -> dict[str, Any]:
    if failures_key is not None and failures_key == result_key:
        raise ArgumentError("failures_key and result_key must differ.")
    mode = arguments.choice(mode, "mode", get_args(Mode))
    if (mode == "quorum") != (quorum is not None):
        raise ArgumentError("mode='quorum' and quorum= go together.")
    return {
        "mode": mode,
        "quorum": optional(arguments.count, quorum, "quorum"),
        "result_key": state_key(result_key, "result_key"),
        "failures_key": optional(state_key, failures_key, "failures_key"),
    }


def _waiting(timeout: object, on_timeout: object) -> dict[str, Any]:
    if on_timeout is not None and timeout is None:
        raise ArgumentError("on_timeout needs a timeout.")
    return {
        "timeout": optional(arguments.seconds, timeout, "timeout"),
        "on_timeout": optional(arguments.name, on_timeout, "on_timeout"),
    }


def _child(child: Blueprint | str) -> dict[str, Any]:
    if not isinstance(child, Blueprint):
        return {"child": arguments.name(child, "child, unless it is a workflow,")}
    child.definition.check_complete()
    if child.idempotency_key is not None:
        raise ArgumentError("Every child would have the same idempotency key. Use key_field=.")
    return child.as_child()
