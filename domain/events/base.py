"""What all events share."""

from __future__ import annotations

from datetime import datetime
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

from pydantic import PlainSerializer, WithJsonSchema

from .. import values
from ..model import Frozen
from ..plain_json import plain_json

if TYPE_CHECKING:
    from ..run import Run

Encoded = Annotated[
    bytes,
    PlainSerializer(lambda encoded: plain_json(values.decode(encoded)), when_used="json"),
    WithJsonSchema({"description": "A user's value."}, mode="serialization"),
]
"""A user's value as CBOR. It is stored as it is, and shown decoded."""


class Event(Frozen):
    """A class's name is its `type` and, with a prefix, its stored topic: never rename one."""

    TOPIC: ClassVar[str]

    originator_id: str
    originator_version: int
    timestamp: datetime

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        cls.TOPIC = f"reins:{cls.__name__}"

    @property
    def type(self) -> str:
        return self.__class__.__name__

    @property
    def version(self) -> int:
        return self.originator_version


class RunEvent(Event):
    def apply(self, run: Run) -> None:
        """Fold the event into the run. This never refuses: the decision has been made."""
        raise NotImplementedError


class StepOpener(RunEvent):
    """An event that leads into a step. Carrying its first start halves the events of most runs."""

    started_by: str | None = None
    """The worker that began that step's first attempt at once, in place of an `AttemptStarted`."""

    def amend(self, run: Run, worker: str) -> None:
        """Only for the run's latest event, and before that is saved."""
        vars(self)["started_by"] = worker
        self.start_attempt(run)

    def start_attempt(self, run: Run) -> None:
        if self.started_by is not None:
            progress, token = run.progress, self.originator_version
            progress.start_attempt(progress.visit_count, 0, self.started_by, token, self.timestamp)


class VisitEvent(RunEvent):
    step: str
    visit: int
    """Which entry into a step this is about, counted over the whole run."""


class TaskEvent(VisitEvent):
    index: int = 0
    """Which item, branch or child."""
