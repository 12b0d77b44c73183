"""What answers carry. These describe; `application.exports` does the writing, as for `--json`."""

from datetime import datetime
from typing import Generic, TypeVar

from pydantic import BaseModel, ConfigDict

Item = TypeVar("Item")


class Answer(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)


class RunReference(Answer):
    id: str


class RunReferences(Answer):
    ids: list[str]


class Items(Answer, Generic[Item]):
    items: list[Item]


class Page(Items[Item], Generic[Item]):
    next: str | None
    """The path of the next page, or null on the last."""


class Event(Answer):
    """Each type adds fields of its own."""

    model_config = ConfigDict(extra="allow")

    type: str
    version: int
    timestamp: datetime


class LoggedEvent(Event):
    position: int
    run_id: str
    workflow: str
