"""Checks for the arguments of steps, which the builder and workflows written as code share."""

from typing import Any, get_args

from ..domain import arguments
from ..domain.errors import ArgumentError
from ..domain.steps.gathering import Mode
from ..domain.steps.signals import DECISION
from .blueprint import Blueprint
from .workflow_options import WorkflowOptions


def optional_key(value: object, what: str) -> str | None:
    return None if value is None else arguments.state_key(value, what)


def optional_count(value: object, what: str) -> int | None:
    return None if value is None else arguments.count(value, what)


def signal_name(value: object) -> str:
    name = arguments.name(value, "A signal's name")
    if name == DECISION:
        raise ArgumentError(f"The signal {name!r} is kept for approve() and reject().")
    return name


def gathering(mode: object, quorum: object) -> dict[str, Any]:
    mode = arguments.choice(mode, "mode", get_args(Mode))
    if (mode == "quorum") != (quorum is not None):
        raise ArgumentError("mode='quorum' and quorum= go together.")
    return {"mode": mode, "quorum": optional_count(quorum, "quorum")}


def selection(select: object) -> tuple[str, ...] | None:
    return None if select is None else arguments.names(select, "select")


def waiting(timeout: object, on_timeout: object = None) -> dict[str, Any]:
    if on_timeout is not None and timeout is None:
        raise ArgumentError("on_timeout needs a timeout.")
    return {
        "timeout": None if timeout is None else arguments.seconds(timeout, "timeout"),
        "on_timeout": None if on_timeout is None else arguments.name(on_timeout, "on_timeout"),
    }


def child(given: object) -> tuple[dict[str, Any], tuple[Blueprint, ...]]:
    """The step's fields, and the workflow that they pin, if they do."""
    if not isinstance(given, WorkflowOptions):
        return {"child": arguments.name(given, "child, unless it is a workflow,")}, ()
    blueprint = given._blueprint
    blueprint.definition.check_complete()
    if blueprint.idempotency_key is not None:
        raise ArgumentError("Every child would have the same idempotency key. Use key_field=.")
    return blueprint.as_child(), (blueprint,)
