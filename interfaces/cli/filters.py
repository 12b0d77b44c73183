"""The options that choose runs, for `list` and for the controls."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, tzinfo
from typing import Annotated, Any

import typer

from ...application.reins import Reins
from ...domain.status import RunSummary, Status
from .databases import full_id
from .options import Tags, read_tags

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


def read_age(given: str) -> timedelta | None:
    found = re.fullmatch(r"(\d+(?:\.\d+)?) ?([smhdw])", given)
    return timedelta(**{_UNITS[found[2]]: float(found[1])}) if found else None


def read_time(given: str, zone: tzinfo = UTC) -> datetime:
    """A time with no offset is UTC, like every time that is printed, unless a zone is given."""
    try:
        if (age := read_age(given)) is not None:
            return datetime.now(UTC) - age
        time = datetime.fromisoformat(given.removesuffix(" UTC"))
    except (ValueError, OverflowError):
        raise typer.BadParameter(
            f"{given!r} is neither an age such as 2h nor a time such as 2026-03-01T14:30."
        ) from None
    return time if time.tzinfo else time.replace(tzinfo=UTC if given.endswith(" UTC") else zone)


def _option(flag: str, metavar: str, text: str, **more: Any) -> Any:
    return typer.Option(flag, metavar=metavar, help=text, **more)


@dataclass(frozen=True)
class Filters:
    name: Annotated[str | None, _option("--name", "NAME", "Runs of this workflow.")] = None
    status: Annotated[
        list[Status] | None,
        _option(
            "--status", "STATUS", f"One of: {', '.join(Status)}. Repeat it for any of several."
        ),
    ] = None
    version: Annotated[str | None, _option("--version", "VERSION", "Runs of this version.")] = None
    definition_hash: Annotated[
        str | None, _option("--definition-hash", "HASH", "Runs pinned to this definition.")
    ] = None
    step: Annotated[str | None, _option("--step", "NAME", "Runs at this step.")] = None
    error_type: Annotated[
        str | None, _option("--error-type", "TYPE", "Such as TimeoutError or budget_exceeded.")
    ] = None
    parent_id: Annotated[str | None, _option("--parent-id", "ID", "This run's children.")] = None
    tenant: Annotated[str | None, _option("--tenant", "NAME", "This tenant's runs.")] = None
    shared_budget: Annotated[
        str | None, _option("--shared-budget", "NAME", "Runs that are charged to this budget.")
    ] = None
    tags: Tags = None
    since: Annotated[
        datetime | None,
        _option(
            "--since", "TIME", "Dispatched from then on: 2h, or ISO 8601 (UTC).", parser=read_time
        ),
    ] = None
    until: Annotated[
        datetime | None, _option("--until", "TIME", "Dispatched before then.", parser=read_time)
    ] = None

    @property
    def is_empty(self) -> bool:
        return self == Filters()

    def runs(self, app: Reins, limit: int | None = None) -> Iterator[RunSummary]:
        return app.list_workflows(limit=limit, **self._read(app))

    def count(self, app: Reins) -> int:
        return app.count_workflows(**self._read(app))

    def _read(self, app: Reins) -> dict[str, Any]:
        parent_id = None if self.parent_id is None else full_id(app, self.parent_id)
        read = {"parent_id": parent_id, "tags": read_tags(self.tags), "status": self.status or None}
        return vars(self) | read
