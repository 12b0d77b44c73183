"""Checking the fields of a definition or an event that Reins did not write itself.

A model's types leave much open that the builder would have refused: a cost below zero, a name that
a database cannot index, bytes that are no value. Each check raises `ValueError`.
"""

import io
import json
from collections.abc import Callable
from datetime import datetime, timedelta
from typing import Any
from uuid import UUID

import cbor2

from .. import arguments
from ..arguments import shown
from ..budgets import ledger, stacks
from ..budgets.budget import LIMITS
from ..budgets.meters import Gate
from ..definitions.definition import Definition
from ..definitions.steps.handlers import Undo
from ..model import Frozen
from ..values import notes, receipts, sizes
from ..values.scalars import TAGGED_TYPES, untagged

_MAX_LABEL_LENGTH = arguments.MAX_NAME_LENGTH + 32  # Reins adds numbers and prefixes to names.
_MAX_METER_LENGTH = 4 * _MAX_LABEL_LENGTH  # A tenant's has two names, with escapes.
_MAX_DEPTH = 2 * sizes.MAX_DEPTH  # Steps wrap the outputs that they gather.
_PLAIN_TYPES = frozenset({type(None), bool, int, float, str, bytes}) | TAGGED_TYPES
_TIME, _BIG_INTEGERS, _SET, _OWN_TAGS = 0, (2, 3), 258, range(52001, 52100)


class _Tags(dict[int, Any]):
    """cbor2 would otherwise compile patterns, parse mail and expand shared references."""

    def __missing__(self, tag: int) -> Any:
        if tag in (_TIME, *_BIG_INTEGERS, _SET) or tag in _OWN_TAGS:
            raise KeyError(tag)  # So it is decoded as usual.
        raise ValueError(f"the CBOR tag {tag} is not allowed")


def decoded(encoded: bytes, *, may_repeat_keys: bool = False) -> Any:
    stream = io.BytesIO(encoded)
    try:
        value = cbor2.CBORDecoder(
            stream,
            tag_hook=untagged,
            semantic_decoders=_Tags(),
            max_depth=_MAX_DEPTH,
            allow_indefinite=False,
            allow_duplicate_keys=may_repeat_keys,
        ).decode()
    except cbor2.CBORError as error:
        raise ValueError(f"it holds CBOR that is unreadable ({error.__cause__ or error})") from None
    if stream.tell() != len(encoded):
        raise ValueError("it holds CBOR with bytes left over")
    return value


def check_fields(model: Frozen) -> None:
    _check(model.model_dump(exclude_defaults=True), "")


def check_definition(definition: Definition) -> None:
    check_fields(definition)
    definition.check_complete()
    steps = definition.steps
    if len(definition.positions) != len(steps) + 1:
        raise ValueError("two of its steps have one name")
    if (steps and definition.code is not None) or any(isinstance(step, Undo) for step in steps):
        raise ValueError("it has a step that no workflow can have")


def _check(value: Any, field: str) -> None:
    if value is None or isinstance(value, bool):
        return
    if rule := _RULES.get(field):
        rule(value, field)
    elif isinstance(value, dict):
        for name, inner in value.items():
            _check(inner, name)
    elif isinstance(value, list | tuple):
        for inner in value:
            _check(inner, field)
    elif rule := _RULES_BY_TYPE.get(type(value)):
        rule(value, field)


def _value(encoded: bytes, field: str) -> None:
    found = notes.encoded_notes(encoded)
    if found and not notes.is_well_formed(decoded(found, may_repeat_keys=True)):
        raise ValueError(f"{field} holds notes that Reins did not write")
    waiting = [decoded(notes.data_of(encoded))]
    while waiting:
        value = waiting.pop()
        if type(value) in (list, set, dict):
            waiting += value
            waiting += value.values() if isinstance(value, dict) else ()
        elif type(value) not in _PLAIN_TYPES:
            raise ValueError(f"{field} holds a {type(value).__name__}, which cannot be stored")


def _entries(entries: dict[str, bytes], field: str) -> None:
    for key, encoded in entries.items():
        if key.startswith("_"):
            raise ValueError(f"the state key {shown(key)} is reserved")
        _value(encoded, shown(key))


def _moment(moment: datetime, field: str) -> None:
    if moment.utcoffset() != timedelta() or not arguments.EARLIEST <= moment <= arguments.LATEST:
        raise ValueError(f"{field} must be a time in UTC, and not {moment}")


def _label(text: Any, field: str) -> None:
    if not isinstance(text, str):
        _check(text, "")
    elif "\0" in text or not 0 < len(text) <= _MAX_LABEL_LENGTH:
        raise ValueError(f"{field} cannot be {shown(text)}")


def _stack(given: Any, field: str) -> None:
    names = [given] if isinstance(given, str) else given
    if not 1 <= len(names) <= stacks.MAX_WITH_INHERITED:
        raise ValueError(f"{field} cannot list {len(names)} shared budgets")
    for name in names:
        _label(name, field)


def _meter(name: str, field: str) -> None:
    if "\0" in name or len(name) > _MAX_METER_LENGTH:
        raise ValueError(f"{field} cannot be {shown(name)}")
    try:
        str(Gate(name, 0))
    except (KeyError, TypeError, ValueError):
        raise ValueError(f"{shown(name)} is no meter that work waits for") from None


def _run_ids(given: Any, field: str) -> None:
    for text in [given] if isinstance(given, str) else given:
        if str(UUID(text)) != text:
            raise ValueError(f"{field} cannot be {shown(text)}")


def _tokens(given: Any, field: str) -> None:
    """Of receipts. An attempt's token is a number."""
    if isinstance(given, int):
        _check(given, "")
        return
    for text in [given] if isinstance(given, str) else given:
        if not receipts.TOKEN.fullmatch(text):
            raise ValueError(f"{field} cannot be {shown(text)}")


def _limits(limits: dict[str, int], field: str) -> None:
    for limit, amount in limits.items():
        arguments.count(amount, arguments.choice(limit, "A limit", LIMITS))


def _not_empty(items: Any, field: str) -> None:
    if not items:
        raise ValueError(f"{field} is empty")
    _check(list(items), "")


def _schema(text: str, field: str) -> None:
    if not isinstance(json.loads(text), dict):
        raise ValueError(f"{field} is not a JSON Schema")


def _anything(value: object, field: str) -> None:
    """For a figure that is only shown."""


_Rule = Callable[[Any, str], object]

_RULES_BY_TYPE: dict[type, _Rule] = {
    int: lambda number, field: arguments.count(number, field, least=0),
    float: arguments.seconds,
    bytes: _value,
    datetime: _moment,
}
_FIELDS: list[tuple[_Rule, str]] = [
    (_label, "name version step handler worker started_by queue concurrency_group child"),
    (arguments.name, "idempotency_key tenant session"),
    (_run_ids, "given_to successor_id"),
    (_tokens, "token session_token unanswered"),
    (arguments.state_key, "result_key failures_key payload_key"),
    (_stack, "charge_to"),
    (_meter, "meter waits_for"),
    (_run_ids, "originator_id parent_id ancestor_trees run_id run_ids child_id source_id"),
    (_entries, "encoded_state changed_input put extend input"),
    (_limits, "limits default_limits tree_cover"),
    (arguments.count, "max_attempts concurrency concurrency_limit quorum max_iterations"),
    (arguments.count, "tenant_concurrency_limit"),
    (_not_empty, "backoff branches signals"),
    (_schema, "payload_schema payload_rules"),
    (lambda tags, _: arguments.tags(tags), "tags"),
    (lambda labels, _: ledger.labels(labels), "labels"),
    (lambda quantities, _: ledger.quantities(quantities), "quantities"),
    (
        lambda amount, field: arguments.count(amount, field, least=-arguments.MAX_COUNT),
        "difference",
    ),
    (
        lambda level, field: arguments.count(level, field, least=1 - 2**31, most=2**31 - 1),
        "priority",
    ),
    (_anything, "needed shortfall nonce"),
]
_RULES = {field: rule for rule, fields in _FIELDS for field in fields.split()}
