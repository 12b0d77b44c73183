"""The OpenAPI document, arranged for reading."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from fastapi import APIRouter, Request, Response

from .rendering import render

Schema = dict[str, Any]

router = APIRouter()


class Field(NamedTuple):
    name: str
    place: str
    kind: str
    is_required: bool
    description: str


class Operation(NamedTuple):
    method: str
    path: str
    description: str
    fields: list[Field]
    statuses: list[str]


@router.get("/reference")
def reference(request: Request) -> Response:
    return render(request, "reference.html", groups=_groups(request.app.openapi()))


def _groups(document: Schema) -> dict[str, list[Operation]]:
    groups: dict[str, list[Operation]] = {}
    for path, methods in document["paths"].items():
        for method, each in methods.items():
            fields = list(_fields(each, document["components"]["schemas"]))
            statuses = [status for status in each["responses"] if status != "default"]
            operation = Operation(method.upper(), path, each["description"], fields, statuses)
            groups.setdefault(each["tags"][0], []).append(operation)
    return groups


def _fields(operation: Schema, schemas: Schema) -> Iterator[Field]:
    for each in operation.get("parameters", ()):
        if each["in"] != "path":
            kind, text = _kind(each["schema"], schemas), each.get("description", "")
            yield Field(each["name"], each["in"], kind, each["required"], text)
    if "requestBody" in operation:
        body = _resolved(operation["requestBody"]["content"]["application/json"]["schema"], schemas)
        for name, schema in body.get("properties", {}).items():
            kind, text = _kind(schema, schemas), schema.get("description", "")
            yield Field(name, "body", kind, name in body.get("required", ()), text)


def _kind(schema: Schema, schemas: Schema) -> str:
    schema = _resolved(schema, schemas)
    if "anyOf" in schema:
        kinds = (_kind(each, schemas) for each in schema["anyOf"])
        return " | ".join(kind for kind in kinds if kind != "null")
    return " | ".join(schema.get("enum") or [schema.get("format") or schema.get("type", "any")])


def _resolved(schema: Schema, schemas: Schema) -> Schema:
    return schemas[schema["$ref"].rpartition("/")[2]] if "$ref" in schema else schema
