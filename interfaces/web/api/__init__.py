"""The HTTP API. A route checks its request's shape, and leaves every rule to the app's own call."""

from typing import Any

from fastapi import FastAPI

from ..problems import MEDIA_TYPE, Problem
from . import commands, events, ledger, queries, sessions, settings, streams
from .server_sent import EVENT_SCHEMA, EventStreamResponse

_PROBLEM: dict[str, Any] = {"model": Problem, "description": "The request was refused."}


def add_to(site: FastAPI) -> None:
    for part in (commands, queries, sessions, streams, events, ledger, settings):
        site.include_router(part.router, prefix="/api", responses={"default": _PROBLEM})
    describe = site.openapi
    site.openapi = lambda: site.openapi_schema or _completed(describe())  # type: ignore[method-assign]


def _completed(document: dict[str, Any]) -> dict[str, Any]:
    """Add what FastAPI cannot see: the guard's token, problems' media type, and events' form."""
    document["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    document["security"] = [{"token": []}, {}]
    content = {MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}}
    for operations in document["paths"].values():
        for operation in operations.values():
            operation["responses"]["default"]["content"] = content
            answers = operation["responses"].get("200", {}).get("content", {})
            if EventStreamResponse.media_type in answers:
                answers[EventStreamResponse.media_type] = {"itemSchema": EVENT_SCHEMA}
    return document
