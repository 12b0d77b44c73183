"""What happens to the attempts of a handler."""

from datetime import datetime
from typing import Any

from pydantic import Field

from ..budgets.meters import Gate
from ..failure import WORKER_LOST, Failure
from ..run.aggregate import Run, RunEvent
from ..run.progress import OpenHold
from ..run.step_run import StepRun, Task
from ..values import codec
from .base import Dated, Encoded, TaskEvent, WithDeltas


class AttemptStarted(TaskEvent):
    """Durable before the handler is called. See `StepOpener` for the starts that need no event."""

    attempt: int = 1
    worker: str

    def apply(self, run: Run) -> None:
        run.progress.start_attempt(
            self.visit, self.index, self.worker, self.version, self.timestamp
        )


class AttemptFailed(TaskEvent, Dated):
    attempt: int = 1
    failure: Failure
    retry_at: datetime | None = None
    """Absent when the task has given up."""
    cost_units: int = 0
    """The task's declared cost, at its first failure, if the work can go on without it."""

    def apply(self, run: Run) -> None:
        step_run = run.progress.step_runs[self.visit]
        task = run.progress.end_attempt(step_run, self.index)
        run.progress.budget.cost_units += self.cost_units
        if self.cost_units:
            step_run.paid.add(self.index)
        if self.retry_at is None:
            step_run.failures[self.index] = self.failure
            step_run.note_arrival(self.as_of)
            if self.index in step_run.paid and not run.can_go_on_from(step_run):
                step_run.paid_failures.add(self.index)
            step_run.paid.discard(self.index)
        else:
            losses = task.losses + (self.failure.error_type == WORKER_LOST)
            step_run.put_back(
                self.index, Task(self.retry_at, self.attempt, str(self.failure), losses)
            )


class AttemptDeferred(TaskEvent):
    """The attempt stepped back, and does not count: it asked to, or a budget has no room yet."""

    retry_at: datetime
    gate: Gate | None = None
    streak: int = 0
    """How many times in a row the task has now asked to be called again at once."""

    def apply(self, run: Run) -> None:
        step_run = run.progress.step_runs[self.visit]
        task = run.progress.end_attempt(step_run, self.index)
        step_run.put_back(self.index, task.put_off(self.retry_at, self.streak))
        if self.gate:
            step_run.hold_back(self.index, self.gate)


class AttemptCharged(TaskEvent):
    """A child run is about to stop with this attempt open, and its parent may go on."""

    cost_units: int

    def apply(self, run: Run) -> None:
        run.progress.step_runs[self.visit].paid.add(self.index)
        run.progress.budget.reserved -= self.cost_units
        run.progress.budget.cost_units += self.cost_units


class AttemptDrained(RunEvent):
    """A cancelled handler has returned or was lost, so its step can now be undone."""

    token: int

    def apply(self, run: Run) -> None:
        del run.progress.draining[self.token]


class HeldBack(TaskEvent):
    """The task, and those after it with the same handler, wait until a meter has room."""

    gate: Gate

    def apply(self, run: Run) -> None:
        run.progress.step_runs[self.visit].hold_back(self.index, self.gate)


class ItemCompleted(WithDeltas, TaskEvent, Dated):
    encoded_output: Encoded = Field(serialization_alias="output")
    cost_units: int = 1

    @property
    def output(self) -> Any:
        return codec.decode(self.encoded_output)

    def whole_output(self, step_run: StepRun) -> bytes:
        if self.encoded_output or not self.deltas:
            return self.encoded_output
        ((key, delta),) = self.deltas.items()
        return delta.applied_to(step_run.input.entries[key])

    def apply(self, run: Run) -> None:
        step_run = run.progress.step_runs[self.visit]
        run.progress.end_attempt(step_run, self.index, has_succeeded=True)
        run.progress.budget.cost_units += self.cost_units
        step_run.paid.discard(self.index)
        step_run.add_output(self.index, self.whole_output(step_run))
        step_run.note_arrival(self.as_of)


class HoldPlaced(TaskEvent):
    """The hold is known by this event's version. It is charged in full if never settled."""

    cost_units: int
    labels: dict[str, str] = Field(default_factory=dict)

    def apply(self, run: Run) -> None:
        progress = run.progress
        token = progress.step_runs[self.visit].running[self.index].token
        progress.holds[self.originator_version] = OpenHold(token, self.cost_units)
        progress.budget.held += self.cost_units


class HoldSettled(TaskEvent):
    hold: int
    cost_units: int
    quantities: dict[str, int] = Field(default_factory=dict)
    estimated: bool = False
    """Its block was left with no settlement, so this is all that was held."""

    def apply(self, run: Run) -> None:
        run.progress.settle(self.hold, self.cost_units)


class HoldOverrun(RunEvent):
    """The hold was charged in full when its attempt was closed, and its handler spent this more."""

    step: str
    hold: int
    cost_units: int
    labels: dict[str, str] = Field(default_factory=dict)
    quantities: dict[str, int] = Field(default_factory=dict)

    def apply(self, run: Run) -> None:
        run.progress.budget.cost_units += self.cost_units


class CompensationHeld(TaskEvent):
    """A compensation's hold. It is for the ledger alone: no budget counts or blocks it."""

    up_to: int
    labels: dict[str, str] = Field(default_factory=dict)

    def apply(self, run: Run) -> None:
        run.progress.compensation_holds.add(self.originator_version)


class CompensationSettled(TaskEvent):
    hold: int
    spent: int
    quantities: dict[str, int] = Field(default_factory=dict)
    estimated: bool = False

    def apply(self, run: Run) -> None:
        pass


class ChargeCorrected(RunEvent):
    """The hold's true figure is this much above, or below, all that had been charged for it."""

    step: str
    hold: int
    difference: int
    labels: dict[str, str] = Field(default_factory=dict)
    quantities: dict[str, int] = Field(default_factory=dict)
    is_compensation: bool = False
    closed_budgets: tuple[str, ...] = ()
    """The shared budgets that do not follow, because the hold's period had ended."""
    reason: str = ""
    was_granted: bool = True
    """False if its handler never got the hold, which is then in no failure's figures."""

    def apply(self, run: Run) -> None:
        progress = run.progress
        if not self.is_compensation:
            progress.budget.cost_units += self.difference
            if progress.failure and self.was_granted:
                progress.corrected_since_stop += self.difference
        if self.originator_version > progress.origin.lineage.version:
            corrections, unmetered = progress.corrections, progress.unmetered
            corrections[self.hold] = corrections.get(self.hold, 0) + self.difference
            for name in self.closed_budgets:
                unmetered[name] = unmetered.get(name, 0) + self.difference
