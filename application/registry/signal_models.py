"""Checking a signal's payload against the wait that will use it, while its sender can be told."""

import secrets
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from pydantic_core import SchemaError

from ...domain.arguments import described
from ...domain.commands import signals
from ...domain.definitions.steps.base import Step
from ...domain.definitions.steps.signals import SignalWait, WaitForSignal
from ...domain.errors import ArgumentError, PayloadError
from ...domain.events.lifecycle import Signaled
from ...domain.run.aggregate import Run
from ...domain.values import codec, notes, receipts
from ...domain.values.state import Update
from ..conversion import model_schemas, schema_check, validation
from ..conversion.annotations import Converter
from .registry import Registry


def declare(model: Any, workflow: str, signal: str, registry: Registry) -> dict[str, str | None]:
    """The fields that describe the model in its step."""
    if not isinstance(model, type):
        raise ArgumentError(f"model must be a pydantic model or a dataclass, not {model!r}.")
    schema, rules = model_schemas.schemas_of(model)
    registry.payload_models[workflow, signal, schema] = converter(model, signal)
    return {"payload_schema": schema, "payload_rules": rules}


@lru_cache(maxsize=256)
def converter(model: Any, signal: str) -> Converter:
    return Converter(model, f"The payload of the signal {signal!r}")


def nonce() -> int:
    return secrets.randbits(receipts.NONCE_BITS)


def long_nonce() -> int:
    """For a signal whose receipt is made before its place in a history is known."""
    return 1 << 63 | secrets.randbits(63)


def deliver(
    run: Run, name: str, payload: bytes, key: str | None, nonce: int, registry: Registry
) -> str:
    """Returns the token of its receipt."""
    check(run, name, payload, registry)
    signals.signal(run, name, payload, key, nonce)
    return next(e.token for e in reversed(run.new_events) if isinstance(e, Signaled))


def check(run: Run, name: str, payload: bytes, registry: Registry) -> None:
    signals.require_listening(run)
    step_run = signals.open_wait(run, name)
    steps = [step_run.step] if step_run else run.definition.steps
    check_against(steps, run.definition.name, name, payload, registry)


def check_against(
    steps: Iterable[Step], workflow: str, name: str, payload: bytes, registry: Registry
) -> None:
    """An early signal must suit at least one of the waits for it."""
    refusals = []
    for step in steps:
        if isinstance(step, SignalWait) and name in step.signal_names():
            try:
                if isinstance(step, WaitForSignal):
                    _check_for(step, workflow, payload, registry)
            except PayloadError as refusal:
                refusals.append(refusal)
            else:
                return
    if refusals:
        raise refusals[0]


def _check_for(step: WaitForSignal, workflow: str, payload: bytes, registry: Registry) -> None:
    what = f"The payload of the signal {step.signal!r}"
    if step.result_key is None:
        Update.of_data(codec.decode(payload), what)
    if step.payload_schema is None:
        return
    if model := registry.payload_models.get((workflow, step.signal, step.payload_schema)):
        model.decoded(payload)
        return
    try:
        validator = schema_check.validator_of(step.payload_rules or step.payload_schema)
    except (SchemaError, AttributeError, TypeError, ValueError, RecursionError) as error:
        raise PayloadError(
            f"{what} cannot be checked against its model's schema ({described(error)}). "
            "Send it from a process that has the workflow."
        ) from error
    misfit, is_open = f"{what} does not fit its model", notes.has_subclass(notes.notes_of(payload))
    validation.validated(validator, codec.decode(payload), misfit, allows_extra=is_open)
