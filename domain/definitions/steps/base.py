"""What every kind of step answers. A step is data: it reads its progress, and records nothing."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import ClassVar

from ...arguments import shown
from ...budgets.budget import Work
from ...errors import StepFailedError
from ...failure import Failure
from ...model import Frozen
from ...status import Pending, Status
from ...values import cbor
from ...values.state import State, Update
from ..call import Call
from .view import RunView, StepProgress

RESULT = "result"
"""In code, every step leaves its result under this key, from where it goes to the function."""


@dataclass(slots=True)
class Done:
    """A step is ready to complete, if the budget admits it."""

    update: Update = field(default_factory=Update)
    used_signals: tuple[str, ...] = ()


class Step(Frozen):
    status: ClassVar[Status] = Status.RUNNING

    name: str

    def jump_targets(self) -> tuple[str, ...]:
        """The names of other steps that this one refers to."""
        return ()

    def enter(self, progress: StepProgress) -> None:
        """Size a new pass. Replay calls this, so bad input is left for `check` to refuse."""

    def check(self, progress: StepProgress, run: RunView) -> None:
        """Raise if the input is unusable or too wide."""

    def work(self, progress: StepProgress) -> Work | None:
        """What must still be paid for. A wait has none, and may always be entered."""
        return None

    def outcome(self, progress: StepProgress, run: RunView, now: datetime) -> Done | None:
        """The step's end if it has come. Raises `StepFailedError` if it cannot succeed."""
        raise NotImplementedError

    def size_with(self, progress: StepProgress, run: RunView, output: bytes) -> int:
        """The size of the state if the step ended now, with this output added to its others.

        A figure that the budget admits may be an upper bound.
        """
        raise NotImplementedError

    def tolerates_failures(self) -> bool:
        """Whether it can complete though some of its tasks or runs have failed."""
        return False

    def unusable_outputs(self, progress: StepProgress) -> set[int]:
        """The tasks that a retry must run again, though they returned."""
        return set()

    def due_at(self, progress: StepProgress) -> datetime | None:
        """When any worker should look at the step, though nothing else has happened."""
        return None

    def is_decided(self, progress: StepProgress) -> bool:
        """Whether its outputs and failures so far are enough to end it."""
        return bool(progress.outputs or progress.failures)

    def ends_at(self, progress: StepProgress, run: RunView) -> datetime | None:
        """When its end came, or will come if nothing else does. Steps end in this order."""
        if progress.settled_at and self.is_decided(progress):
            return progress.settled_at
        return self.due_at(progress)

    def pending(self, progress: StepProgress, run: RunView) -> Pending:
        return Pending("queued", f"Waiting for a worker to take the step {self.name!r}.")

    def calls(self) -> tuple[Call, ...]:
        """The handlers that the step runs."""
        return ()

    def begins_with_a_worker(self) -> bool:
        """Whether it cannot have begun before the worker that opened it came, as a timer can."""
        return bool(self.calls())

    def failed(self, kind: str, message: str) -> StepFailedError:
        return StepFailedError(Failure(kind, self.name, message))

    def require_list(self, state: State, key: str) -> None:
        if key not in state.entries:
            raise self.failed("step_failed", f"{self.name!r} needs the missing state key {key!r}.")
        if cbor.major_type(state.entries[key]) != cbor.ARRAY:
            found = shown(state.get(key))
            raise self.failed("step_failed", f"{self.name!r} needs a list in {key!r}, not {found}.")


def list_length(state: State, key: str) -> int:
    encoded = state.entries.get(key)
    return cbor.split(encoded)[0] if encoded and cbor.major_type(encoded) == cbor.ARRAY else 0
