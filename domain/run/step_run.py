"""One pass through a step, and how far the attempts of its tasks have got."""

from bisect import bisect_left, insort
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import NamedTuple

from ..budgets.budget import Work
from ..budgets.meters import Gate
from ..definitions.call import Call
from ..definitions.steps import AnyStep
from ..definitions.steps.base import Done
from ..definitions.steps.handlers import Then, Undo
from ..definitions.steps.view import RunView, StepProgress
from ..values import notes


class Task(NamedTuple):
    """A call of a handler that has been tried, or passed over, and has not ended."""

    at: datetime
    """When the open attempt began; without one, when the next may."""
    failures: int = 0
    last_error: str | None = None
    losses: int = 0
    """How many of the failures were the loss of a worker."""
    worker: str | None = None
    token: int = 0
    """The version of the event that opened the attempt. A result counts only if it bears this."""
    streak: int = 0
    """How many times in a row it has asked to be called again at once."""

    def put_off(self, until: datetime, streak: int = 0) -> "Task":
        """Its attempt has ended without counting."""
        return Task(until, self.failures, self.last_error, self.losses, streak=streak)


@dataclass(slots=True, kw_only=True)
class StepRun(StepProgress):
    number: int
    """Counted over the whole run. Events have it in the field `visit`."""
    step: AnyStep
    has_begun: bool = False
    backdated_on: datetime | None = None
    """For a timer in code that counts from an earlier time: when it was really opened."""
    gates: dict[str, Gate] = field(default_factory=dict)
    """By handler: what kept its tasks from starting, until the last of them has."""

    untouched_from: int = 0
    running: dict[int, Task] = field(default_factory=dict)
    waiting: dict[int, Task] = field(default_factory=dict)
    waiting_order: list[tuple[datetime, int]] = field(default_factory=list)
    paid_failures: set[int] = field(default_factory=set)
    """The charged tasks whose failure ended the run. A retry does not charge them again."""

    @property
    def has_tasks_left(self) -> bool:
        return self.untouched_from < self.size or bool(self.waiting)

    def call(self, index: int) -> Call:
        if type(step := self.step) is Then:
            return step.call
        calls = step.calls()
        return calls[index % len(calls)]

    def cost_due(self, index: int) -> int:
        """What an attempt of this task reserves: its declared cost, until that is charged."""
        return 0 if index in self.paid else self.call(index).cost_units

    def outcome(self, run_id: str, run: RunView, now: datetime) -> Done | None:
        """Its end, if that has come. Raises if it cannot succeed."""
        if not self.has_begun:
            self.step.check(self, run)
            if run_id in self.child_indexes and self.awaits(run_id):
                raise self.step.failed("step_failed", f"Run {run_id} cannot wait for itself.")
        return self.step.outcome(self, run, now)

    def unpaid_work(self) -> Work | None:
        """What the budget must admit for the step to go on."""
        return None if self.running or type(self.step) is Undo else self.step.work(self)

    def next_tasks(self) -> Iterator[tuple[int, datetime | None]]:
        """The index and earliest time of each handler's next task, without walking every item."""
        calls = len(self.step.calls())
        if not calls or len(self.running) == self.max_running:
            return
        if self.max_running == 1 and self.waiting_order:
            at, index = self.waiting_order[0]
            if self.waiting[index].losses:  # It may need a worker to itself, and keeps its place.
                yield index, at
                return
        for index in range(self.untouched_from, min(self.untouched_from + calls, self.size)):
            yield index, None
        for at, index in self.waiting_order[:calls]:
            yield index, at

    def start(self, index: int, at: datetime, worker: str, token: int) -> None:
        if index in self.waiting:
            earlier = self.waiting.pop(index)
            del self.waiting_order[bisect_left(self.waiting_order, (earlier.at, index))]
            self.running[index] = earlier._replace(at=at, worker=worker, token=token)
        else:
            if index > self.untouched_from and index >= self.size:
                raise IndexError("The step has no such task.")
            for passed_over in range(self.untouched_from, index):
                self.put_back(passed_over, Task(self.entered_at))
            self.untouched_from = index + 1
            self.running[index] = Task(at, 0, None, 0, worker, token)
        if self.gates and self.untouched_from >= self.size and self.waiting.keys() <= self.paid:
            self.gates = {}

    def hold_back(self, index: int, gate: Gate) -> None:
        self.gates = self.gates | {self.call(index).handler: gate}

    def put_back(self, index: int, task: Task) -> None:
        self.waiting[index] = task
        insort(self.waiting_order, (task.at, index))

    def afresh(self, now: datetime) -> None:
        """Forget every failure, and keep every output that can be used."""
        unusable = self.step.unusable_outputs(self)
        self.outputs_size -= sum(notes.size(self.outputs.pop(index)) for index in unusable)
        indexes = [*self.waiting, *self.failures, *unusable] if self.step.calls() else []
        self.waiting = dict.fromkeys(indexes, Task(now))
        self.waiting_order = sorted((now, index) for index in indexes)
        self.failures = {}
        self.paid, self.paid_failures = self.paid | self.paid_failures, set()
        self.entered_at = now

    def copy(self) -> "StepRun":
        return replace(
            self,
            running=self.running.copy(),
            waiting=self.waiting.copy(),
            waiting_order=self.waiting_order.copy(),
            outputs=self.outputs.copy(),
            failures=self.failures.copy(),
            paid=self.paid.copy(),
            paid_failures=self.paid_failures.copy(),
        )
