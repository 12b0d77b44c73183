"""Checking a payload against the JSON Schema of a model whose class this process does not have.

The schema is turned back into a pydantic validator. A JSON Schema validator would judge otherwise
than the model: it takes any text for a time, and refuses what pydantic converts.
"""

import json
import re
from functools import lru_cache
from ipaddress import IPv4Address, IPv6Address
from typing import Any

from pydantic import IPvAnyAddress, TypeAdapter
from pydantic_core import SchemaValidator
from pydantic_core import core_schema as core

from ...domain.values.plain_json import plain_json

Schema = dict[str, Any]

_DEFINITIONS = "#/$defs/"
_LENGTHS = {"minLength": "min_length", "maxLength": "max_length"}
_COUNTS = {"minItems": "min_length", "maxItems": "max_length"}
_ENTRIES = {"minProperties": "min_length", "maxProperties": "max_length"}
_BOUNDS = {
    "minimum": "ge",
    "maximum": "le",
    "exclusiveMinimum": "gt",
    "exclusiveMaximum": "lt",
    "multipleOf": "multiple_of",
}
_FORMATS = {
    "date-time": "datetime",
    "date": "date",
    "time": "time",
    "duration": "timedelta",
    "binary": "bytes",
    "uri": "url",
    "decimal": "decimal",
}
_ADDRESSES: dict[str, Any] = {
    "ipv4": IPv4Address,
    "ipv6": IPv6Address,
    "ipvanyaddress": IPvAnyAddress,
}


@lru_cache(maxsize=256)
def validator_of(text: str) -> SchemaValidator:
    schema = json.loads(text)
    definitions = [
        _compiled(part) | {"ref": name} for name, part in schema.get("$defs", {}).items()
    ]
    return SchemaValidator(core.definitions_schema(_compiled(schema), definitions))


def _compiled(schema: Any) -> Any:
    if not isinstance(schema, dict):
        return core.any_schema()
    if schema.get("$ref", "").startswith(_DEFINITIONS):
        return core.definition_reference_schema(schema["$ref"].removeprefix(_DEFINITIONS))
    if members := schema.get("anyOf") or schema.get("oneOf"):
        return _union(members)
    if "const" in schema or "enum" in schema:
        return _choice(schema.get("enum") or [schema.get("const")])
    return _typed(schema) | schema.get("x-limits", {})


def _typed(schema: Schema) -> Any:
    match schema.get("type"):
        case "object":
            return _record(schema) if "properties" in schema else _mapping(schema)
        case "array":
            return _array(schema)
        case "string":
            return _text(schema)
        case "integer" | "number" as kind:
            return {"type": "int" if kind == "integer" else "float"} | _limits(schema, _BOUNDS)
        case "boolean":
            return core.bool_schema()
        case "null":
            return core.none_schema()
        case list(kinds):
            return _union([schema | {"type": kind} for kind in kinds])
        case _:
            return core.any_schema()


def _union(members: list[Any]) -> Any:
    others = [_compiled(member) for member in members if member != {"type": "null"}]
    either = core.union_schema(others)
    return core.nullable_schema(either) if len(others) < len(members) else either


def _choice(allowed: list[Any]) -> Any:
    def check(value: object) -> int:
        """The result tells the choices apart, since a set of them may be counted."""
        if (chosen := plain_json(value)) not in allowed:
            raise ValueError(f"it should be one of {allowed!r:.200}")
        return allowed.index(chosen)

    return core.no_info_plain_validator_function(check)


def _text(schema: Schema) -> Any:
    form = schema.get("format", "")
    if "contentSchema" in schema:
        return core.json_schema(_compiled(schema["contentSchema"]))
    if form in _ADDRESSES:
        return dict(TypeAdapter(_ADDRESSES[form]).core_schema)
    if uuid := re.fullmatch("uuid([1-8]?)", form):
        return {"type": "uuid"} | ({"version": int(uuid[1])} if uuid[1] else {})
    if form in _FORMATS:
        return {"type": _FORMATS[form]} | _limits(schema, _LENGTHS)
    text = {"type": "str"} | _limits(schema, _LENGTHS | {"pattern": "pattern"})
    # Pydantic's usual engine has no lookaround or backreference, and Python's has no \p.
    needs_python = re.search(r"\(\?<?[=!]|\\[1-9Z]|\(\?P=", schema.get("pattern", ""))
    return text | ({"regex_engine": "python-re"} if needs_python else {})


def _array(schema: Schema) -> Any:
    if "prefixItems" not in schema:
        kind = (
            "set" if schema.get("uniqueItems") and "$ref" not in schema.get("items", {}) else "list"
        )
        items = _compiled(schema.get("items"))
        return {"type": kind, "items_schema": items} | _limits(schema, _COUNTS)
    parts = [
        part if at < schema.get("minItems", 0) else core.with_default_schema(part, default=None)
        for at, part in enumerate(map(_compiled, schema["prefixItems"]))
    ]
    return core.tuple_schema(parts)


def _record(schema: Schema) -> Any:
    required, extra = schema.get("required", ()), schema.get("additionalProperties")
    fields = {
        name: core.typed_dict_field(
            _compiled(part),
            required=name in required,
            validation_alias=schema.get("x-aliases", {}).get(name),
        )
        for name, part in schema["properties"].items()
    }
    if isinstance(extra, dict):
        return core.typed_dict_schema(
            fields, extra_behavior="allow", extras_schema=_compiled(extra)
        )
    return core.typed_dict_schema(fields, extra_behavior="forbid" if extra is False else "ignore")


def _mapping(schema: Schema) -> Any:
    keys, values = schema.get("propertyNames"), schema.get("additionalProperties")
    for pattern, each in schema.get("patternProperties", {}).items():
        keys, values = (keys or {}) | {"pattern": pattern}, each
    keys = schema.get("x-keys", keys and {"type": "string"} | keys)
    return core.dict_schema(_compiled(keys), _compiled(values), **_limits(schema, _ENTRIES))


def _limits(schema: Schema, names: dict[str, str]) -> dict[str, Any]:
    return {ours: schema[theirs] for theirs, ours in names.items() if theirs in schema}
