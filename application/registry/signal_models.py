"""Checking a signal's payload against the wait that will use it, while its sender can be told."""

import json
import secrets
from functools import lru_cache
from typing import Any

from pydantic import PydanticUserError
from pydantic.json_schema import GenerateJsonSchema

from ...domain.commands import signals
from ...domain.definitions.steps.signals import SignalWait, WaitForSignal
from ...domain.errors import ArgumentError, PayloadError
from ...domain.run.aggregate import Run
from ...domain.values import codec
from ...domain.values.plain_json import plain_json
from ...domain.values.state import Update
from . import annotations
from .annotations import Converter
from .registry import Registry

_NONCE_BITS = 32
_PROSE = ("title", "description", "examples", "default")
_NAMED_SCHEMAS = ("properties", "patternProperties", "$defs")


def declare(model: Any, workflow: str, signal: str, registry: Registry) -> str:
    """The model's shape. Its name and its docs are left out, so that they change no hash."""
    if not isinstance(model, type):
        raise ArgumentError(f"model must be a pydantic model or a dataclass, not {model!r}.")
    schema = _schema(model)
    registry.payload_models[workflow, signal, schema] = validator(model, signal)
    return schema


@lru_cache(maxsize=256)
def validator(model: Any, signal: str) -> Converter:
    return annotations.validator(model, f"The payload of the signal {signal!r}")


@lru_cache(maxsize=256)
def _schema(model: Any) -> str:
    try:
        schema = annotations.adapter_for(model, "model").json_schema(schema_generator=_Anonymous)
    except PydanticUserError as error:
        raise ArgumentError(f"model has no JSON Schema: {error.message}") from None
    return json.dumps(_shape(schema), sort_keys=True, separators=(",", ":"))


def nonce() -> int:
    return secrets.randbits(_NONCE_BITS)


def deliver(run: Run, name: str, payload: bytes, key: str | None, registry: Registry) -> None:
    check(run, name, payload, registry)
    signals.signal(run, name, payload, key, nonce())


def check(run: Run, name: str, payload: bytes, registry: Registry) -> None:
    """An early signal must suit at least one of the waits for it."""
    signals.require_listening(run)
    step_run = signals.open_wait(run, name)
    steps = [step_run.step] if step_run else run.definition.steps
    refusals = []
    for step in steps:
        if isinstance(step, SignalWait) and name in step.signal_names():
            try:
                if isinstance(step, WaitForSignal):
                    _check_for(step, run.definition.name, payload, registry)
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
    if validate := registry.payload_models.get((workflow, step.signal, step.payload_schema)):
        validate(codec.decode(payload))
        return
    # Late, because only a sender that lacks the model's class needs it.
    from jsonschema import Draft202012Validator
    from referencing import Registry as NoRemoteSchemas

    checker = Draft202012Validator(json.loads(step.payload_schema), registry=NoRemoteSchemas())
    for problem in checker.iter_errors(plain_json(codec.decode(payload))):
        path = ".".join(map(str, problem.absolute_path)) or "it"
        raise PayloadError(f"{what} does not fit its model: {path}: {problem.message[:200]}.")


class _Anonymous(GenerateJsonSchema):
    """Numbers the nested models in the order they are met, where pydantic would name them."""

    def normalize_name(self, name: str) -> str:
        numbers: dict[str, int] = vars(self).setdefault("numbers", {})
        return f"m{numbers.setdefault(name, len(numbers))}"


def _shape(schema: Any) -> Any:
    if isinstance(schema, list):
        return [_shape(part) for part in schema]
    if not isinstance(schema, dict):
        return schema
    return {
        key: {name: _shape(part) for name, part in value.items()}
        if key in _NAMED_SCHEMAS
        else (value if key in ("const", "enum") else _shape(value))
        for key, value in schema.items()
        if key not in _PROSE
    }
