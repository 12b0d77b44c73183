"""Errors as the problem details of RFC 9457."""

import json
from http import HTTPStatus
from typing import Any

from fastapi import Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException

from ...domain import errors
from ...domain.arguments import shown
from ...domain.failure import Failure

MEDIA_TYPE = "application/problem+json"

KINDS = (errors.ReinsError, HTTPException, RequestValidationError, Exception)

_TYPE_PREFIX = "urn:reins:error:"
_MAX_FAULTS_NAMED = 5
_KINDS_IN_WORDS = {
    "uuid": "a run's whole id",
    "datetime": "a time such as 2026-03-01T14:30",
    "int": "a whole number",
    "dict": 'a JSON object, such as {"key": "value"}',
}
_MEANINGS: dict[type, tuple[int, str]] = {
    errors.RunNotFoundError: (404, "There is no such run"),
    errors.WorkflowNotFoundError: (404, "There is no such workflow"),
    errors.UnknownReceiptError: (404, "There is no such receipt"),
    errors.NoReplyError: (409, "The signal gets no reply"),
    errors.RunEndedError: (409, "The run has ended"),
    errors.RunStateError: (409, "The run cannot do that now"),
    errors.RunFailedError: (409, "The run has no result"),
    errors.IdempotencyConflictError: (422, "The key was used for something else"),
    errors.BudgetExceededError: (422, "A budget would be passed"),
    errors.PayloadError: (422, "A value cannot be stored"),
    errors.InvalidExportError: (422, "The export is not valid"),
    errors.ArgumentError: (422, "The request is not valid"),
    errors.DatabaseUnavailableError: (503, "The database cannot be reached"),
    errors.DatabaseError: (500, "The database cannot be used"),
}


class Problem(BaseModel):
    """Why a request was refused (RFC 9457)."""

    type: str = Field(
        description=f"`{_TYPE_PREFIX}` and the name of the Python error, or `about:blank`."
    )
    title: str
    status: int
    detail: str
    limit: str | None = Field(default=None, description="The budget that would be passed.")
    allowed: int | None = None
    needed: int | None = None
    failure: Failure | None = Field(default=None, description="Why a run has no result.")

    @classmethod
    def of(cls, error: Exception, *, is_for_a_person: bool = False) -> "Problem":
        if isinstance(error, RequestValidationError):
            told = _fault_in_words if is_for_a_person else _fault
            error = errors.ArgumentError(" ".join(map(told, error.errors()[:_MAX_FAULTS_NAMED])))
        elif isinstance(error.__cause__, errors.ArgumentError) and isinstance(error, HTTPException):
            error = error.__cause__  # FastAPI wraps whatever the parsing of a body raises.
        for kind in error.__class__.__mro__:
            if kind in _MEANINGS:
                status, title = _MEANINGS[kind]
                extensions = {name: getattr(error, name, None) for name in _EXTENSIONS}
                uri = _TYPE_PREFIX + kind.__name__
                return cls(type=uri, title=title, status=status, detail=str(error), **extensions)
        status, detail = 500, "Something went wrong. The server's log says what."
        if isinstance(error, HTTPException):
            status, detail = error.status_code, error.detail
        title = HTTPStatus(status).phrase
        return cls(type="about:blank", title=title, status=status, detail=detail)

    def response(self) -> Response:
        members = {name: value for name, value in self.model_dump().items() if value is not None}
        return Response(json.dumps(members), self.status, media_type=MEDIA_TYPE)


_EXTENSIONS = ("limit", "allowed", "needed", "failure")


def _fault(fault: dict[str, Any]) -> str:
    source, *path = fault["loc"]
    place = ".".join(str(part)[:80] for part in path) or f"The {source}"
    rule = fault["msg"].removeprefix("Value error, ").rstrip(".")
    if rule.startswith("Input should be") and "," not in rule.partition("'")[0]:
        given = fault.get("input")
        rule += f", not {'the text ' * isinstance(given, str)}{shown(given)}"
    return f"{place}: {rule}."


def _fault_in_words(fault: dict[str, Any]) -> str:
    name = next(part for part in reversed(fault["loc"]) if isinstance(part, str))[:80]
    if fault["type"] == "extra_forbidden":
        return f"There is no filter or option {name!r} here."
    subject, given = f"The value of {name!r}", fault.get("input")
    if fault["type"] == "missing":
        return f"{subject} is missing."
    wanted = _KINDS_IN_WORDS.get(fault["type"].partition("_")[0])
    if not (wanted or " should " in fault["msg"]):
        return _fault(fault)
    rule = f"be {wanted}" if wanted else fault["msg"].partition(" should ")[2]
    return f"{subject} should {rule}, not {shown(given)}."
