"""The run list's query string, which the API and the dashboard share."""

from datetime import UTC, datetime
from typing import Annotated, Any
from urllib.parse import urlencode
from uuid import UUID

from fastapi import Request
from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from ...application.reins import Reins
from ...domain.errors import ArgumentError
from ...domain.status import RunSummary, Status
from .site_state import path_of, prefix_of

MAX_PAGE_SIZE = 1000

Moment = Annotated[datetime, AfterValidator(lambda at: at if at.tzinfo else at.replace(tzinfo=UTC))]


class Filters(BaseModel):
    # A misspelt filter must not quietly choose every run.
    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)

    name: str | None = None
    status: list[Status] = []
    """It may be repeated, for any of several."""
    version: str | None = None
    definition_hash: str | None = None
    step: str | None = None
    error_type: str | None = None
    parent_id: UUID | None = None
    idempotency_key: str | None = None
    tenant: str | None = None
    shared_budget: str | None = None
    tag: list[str] = []
    """`KEY=VALUE`. It may be repeated."""
    since: Moment | None = None
    """Dispatched from then on. A time with no offset is UTC."""
    until: Moment | None = None
    before: UUID | None = None
    """Only runs older than this one. The link to the next page sets it."""

    def keywords(self) -> dict[str, Any]:
        given = self.model_dump(include=Filters.model_fields.keys() - {"tag"})
        return given | {"tags": self._tags(), "status": self.status or None}

    def _tags(self) -> dict[str, str]:
        tags: dict[str, str] = {}
        for key, has_value, value in (pair.partition("=") for pair in self.tag):
            if not has_value:
                raise ArgumentError(f"The tag {key!r} must look like KEY=VALUE.")
            if tags.setdefault(key, value) != value:
                raise ArgumentError(f"The tag {key!r} is given two values.")
        return tags


class Listing(Filters):
    limit: int = Field(50, ge=1, le=MAX_PAGE_SIZE)

    def page(self, app: Reins) -> tuple[list[RunSummary], bool]:
        """The runs, and whether there are more."""
        runs = list(app.list_workflows(limit=self.limit + 1, **self.keywords()))
        return runs[: self.limit], len(runs) > self.limit


def link_with(request: Request, **changes: object) -> str:
    """This request's path and query, with some parameters changed. None removes one."""
    kept = [pair for pair in request.query_params.multi_items() if pair[0] not in changes]
    added = [(name, str(value)) for name, value in changes.items() if value is not None]
    return f"{prefix_of(request)}{path_of(request)}?{urlencode(kept + added)}".rstrip("?")
