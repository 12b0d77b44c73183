"""What the events of a run share."""

from datetime import datetime
from typing import Annotated, Any, Self

from pydantic import Field, PlainSerializer, WithJsonSchema

from ..model import Event
from ..run.aggregate import Run, RunEvent
from ..values import codec
from ..values.deltas import Delta
from ..values.plain_json import plain_json
from ..values.state import State

Encoded = Annotated[
    bytes,
    PlainSerializer(lambda encoded: plain_json(codec.decode(encoded)), when_used="json"),
    WithJsonSchema({"description": "A user's value."}, mode="serialization"),
]
"""A user's value as CBOR. It is stored as it is, and shown decoded."""


class Dated(RunEvent):
    """An event that may be recorded after its time, as when workers were away."""

    as_of: datetime | None = None
    """Its time in the run's order of things, if that is not its timestamp."""

    @property
    def happened_at(self) -> datetime:
        return self.as_of or self.timestamp


class WithDeltas(RunEvent):
    """An event whose values may be stored as deltas. No user sees those: see `whole_values`."""

    deltas: dict[str, Delta] | None = Field(default=None, exclude=True, repr=False)
    """By the key that has the earlier value. As it is read, the event lacks the new values."""

    def store_as(self, deltas: dict[str, Delta] | None) -> None:
        """Only before the event is saved."""
        vars(self)["deltas"] = deltas

    def whole(self, **values: Any) -> Self:
        return self.model_copy(update=values | {"deltas": None})

    def filled(self, put: dict[str, bytes], state: State) -> dict[str, bytes]:
        """`put`, with the values that were left out of it."""
        if not self.deltas:
            return put
        return put | {
            key: delta.applied_to(state.entries[key])
            for key, delta in self.deltas.items()
            if key not in put
        }


def deltas_of(event: Event) -> dict[str, Delta]:
    return vars(event).get("deltas") or {}


class StepOpener(Dated):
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
            progress.start_attempt(
                progress.step_run_count, 0, self.started_by, token, self.timestamp
            )


class StepEvent(RunEvent):
    step: str
    visit: int
    """Which pass through a step this is about, counted over the whole run."""


class TaskEvent(StepEvent):
    index: int = 0
    """Which item, branch or child."""
