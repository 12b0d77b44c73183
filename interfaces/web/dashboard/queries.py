"""The pages' query strings: reading what a person typed, making links, and paging."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Any, Generic, TypeVar
from urllib.parse import urlencode

from fastapi import Query
from pydantic import BaseModel, ConfigDict, field_validator, model_validator

Item = TypeVar("Item")
PageNumber = Annotated[int, Query(ge=1)]

_EARLIEST, _LATEST = datetime(1, 1, 3), datetime(9999, 12, 29)  # noqa: DTZ001 (in any zone)


class Form(BaseModel):
    model_config = ConfigDict(extra="forbid")

    exact: bool = False
    """Set by a link to a name that really begins or ends with a space."""
    all: str | None = None
    """The list that is shown to its end."""

    @model_validator(mode="before")
    @classmethod
    def _tidied(cls, given: dict[str, Any]) -> dict[str, Any]:
        """A form sends the fields that were left empty too, and pasted text has stray spaces."""

        def tidy(value: Any) -> Any:
            if isinstance(value, list):
                return [*filter(None, map(tidy, value))]
            return value.strip() if isinstance(value, str) and not given.get("exact") else value

        return {name: tidied for name, value in given.items() if (tidied := tidy(value)) != ""}

    @field_validator("since", "until", check_fields=False)
    @classmethod
    def _showable(cls, at: datetime | None) -> datetime | None:
        """The calendar's very ends cannot be shown in another zone, and no run is there."""
        if at is None:
            return None
        return min(max(at.replace(tzinfo=None), _EARLIEST), _LATEST).replace(tzinfo=at.tzinfo)


def link(prefix: str, path: str, /, **parameters: Any) -> str:
    """None leaves a parameter out, and a list repeats it."""
    pairs = [
        (name, value.isoformat() if isinstance(value, datetime) else str(value))
        for name, given in parameters.items()
        for value in (given if isinstance(given, list | tuple) else [given])
        if value is not None
    ]
    pairs += [("exact", "1")] if any(value != value.strip() for _, value in pairs) else []
    return f"{prefix}{path}?{urlencode(pairs)}".rstrip("?")


@dataclass(frozen=True)
class Paged(Generic[Item]):
    whole: Sequence[Item]
    wanted: int
    size: int = 50

    @property
    def last(self) -> int:
        return max(-(-len(self.whole) // self.size), 1)

    @property
    def number(self) -> int:
        """A list can shrink while its last page is open."""
        return min(self.wanted, self.last)

    @property
    def skipped(self) -> int:
        return (self.number - 1) * self.size

    @property
    def rows(self) -> Sequence[Item]:
        return self.whole[self.skipped : self.skipped + self.size]
