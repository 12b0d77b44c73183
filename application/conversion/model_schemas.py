"""The JSON Schemas that a definition keeps of a signal's model."""

import json
from enum import Flag
from functools import lru_cache
from typing import Any

from pydantic import PydanticUserError
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue

from ...domain.errors import ArgumentError
from ...domain.values.plain_json import plain_json
from .validation import adapter_for

_PROSE = ("title", "description", "examples", "default")
_NAMED_SCHEMAS = ("properties", "patternProperties", "$defs")
_VERBATIM = ("const", "enum", "x-aliases", "x-limits")
_LIMITS = (
    *("ge", "le", "gt", "lt", "multiple_of", "max_digits", "decimal_places", "allow_inf_nan"),
    *("tz_constraint", "now_op", "strip_whitespace", "coerce_numbers_to_str", "allowed_schemes"),
)


@lru_cache(maxsize=256)
def schemas_of(model: Any) -> tuple[str, str | None]:
    """The shape, which is hashed, and a fuller schema if the shape leaves out a rule."""
    shape, fuller = _schema(model, _Hashed), _schema(model, _Fuller)
    return shape, None if fuller == shape else fuller


def _schema(model: Any, generator: type[GenerateJsonSchema]) -> str:
    try:
        schema = adapter_for(model, "model").json_schema(schema_generator=generator)
    except PydanticUserError as error:
        raise ArgumentError(f"model has no JSON Schema: {error.message}") from None
    return json.dumps(_shape(schema), sort_keys=True, separators=(",", ":"))


class _Hashed(GenerateJsonSchema):
    def normalize_name(self, name: str) -> str:
        """Numbers the nested models in the order they are met, where pydantic would name them."""
        numbers: dict[str, int] = vars(self).setdefault("numbers", {})
        return f"m{numbers.setdefault(name, len(numbers))}"

    def decimal_schema(self, schema: Any) -> JsonSchemaValue:
        """Some versions of pydantic add a pattern."""
        described = super().decimal_schema(schema)
        for member in described["anyOf"]:
            member.pop("pattern", None)
        return described

    def generate_inner(self, schema: Any) -> JsonSchemaValue:
        """Some versions of pydantic describe a fraction as text alone."""
        described = super().generate_inner(schema)
        if described == {"type": "string", "format": "fraction"}:
            return {"anyOf": [{"type": "number"}, described]}
        return described


class _Fuller(_Hashed):
    """Adds what JSON Schema has no word for. `schema_check` reads it."""

    def decimal_schema(self, schema: Any) -> JsonSchemaValue:
        return _limited({"type": "string", "format": "decimal"}, schema)

    def datetime_schema(self, schema: Any) -> JsonSchemaValue:
        return _limited(super().datetime_schema(schema), schema)

    def date_schema(self, schema: Any) -> JsonSchemaValue:
        return _limited(super().date_schema(schema), schema)

    def time_schema(self, schema: Any) -> JsonSchemaValue:
        return _limited(super().time_schema(schema), schema)

    def timedelta_schema(self, schema: Any) -> JsonSchemaValue:
        return _limited(super().timedelta_schema(schema), schema)

    def enum_schema(self, schema: Any) -> JsonSchemaValue:
        """A combination of flags is not among the members."""
        is_flag = issubclass(schema["cls"], Flag)
        return {"type": "integer"} if is_flag else super().enum_schema(schema)

    def str_schema(self, schema: Any) -> JsonSchemaValue:
        return _limited(super().str_schema(schema), schema)

    def url_schema(self, schema: Any) -> JsonSchemaValue:
        return _limited(super().url_schema(schema), schema)

    def dict_schema(self, schema: Any) -> JsonSchemaValue:
        keys = schema.get("keys_schema", {"type": "any"})
        is_usual = keys["type"] in ("any", "str")
        return super().dict_schema(schema) | (
            {} if is_usual else {"x-keys": self.generate_inner(keys)}
        )

    def function_before_schema(self, schema: Any) -> JsonSchemaValue:
        return {} if _has_own_form(schema) else super().function_before_schema(schema)

    def function_wrap_schema(self, schema: Any) -> JsonSchemaValue:
        return {} if _has_own_form(schema) else super().function_wrap_schema(schema)

    def model_fields_schema(self, schema: Any) -> JsonSchemaValue:
        return _aliased(super().model_fields_schema(schema), schema["fields"])

    def typed_dict_schema(self, schema: Any) -> JsonSchemaValue:
        return _aliased(super().typed_dict_schema(schema), schema["fields"])

    def dataclass_args_schema(self, schema: Any) -> JsonSchemaValue:
        fields = {field["name"]: field for field in schema["fields"]}
        return _aliased(super().dataclass_args_schema(schema), fields)


def _has_own_form(schema: Any) -> bool:
    """Whether a serialiser of the user's writes the value, for this validator to read."""
    for each in schema, schema["schema"]:
        serialiser = each.get("serialization", {})
        module = getattr(serialiser.get("function"), "__module__", None) or "builtins"
        is_always_used = "json" not in serialiser.get("when_used", "")
        if "function" in serialiser and is_always_used and not module.startswith("pydantic."):
            return True
    return False


def _limited(described: JsonSchemaValue, schema: Any) -> JsonSchemaValue:
    limits = {name: plain_json(schema[name]) for name in _LIMITS if schema.get(name) is not None}
    return described | ({"x-limits": limits} if limits else {})


def _aliased(described: JsonSchemaValue, fields: dict[str, Any]) -> JsonSchemaValue:
    """For each property, the paths at which a payload may have it. A model is sent by its names."""
    aliases = {}
    for name, field in fields.items():
        if alias := field.get("validation_alias"):
            paths = [[alias]] if isinstance(alias, str) else alias
            paths = [*(paths if isinstance(paths[0], list) else [paths]), [name]]
            aliases[next(path[0] for path in paths if len(path) == 1)] = paths
    return described | ({"x-aliases": aliases} if aliases else {})


def _shape(schema: Any) -> Any:
    """Without the model's name and its docs, so that they change no hash."""
    if isinstance(schema, list):
        return [_shape(part) for part in schema]
    if not isinstance(schema, dict):
        return schema
    return {
        key: {name: _shape(part) for name, part in value.items()}
        if key in _NAMED_SCHEMAS
        else (value if key in _VERBATIM else _shape(value))
        for key, value in schema.items()
        if key not in _PROSE
    }
