"""One entry into a step, and how far its tasks or child runs have got."""

from bisect import bisect_left, insort
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import NamedTuple

from .call import Call
from .failure import Failure
from .meters import Gate
from .state import State
from .steps import AnyStep
from .suspicion import Suspicion, suspicion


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

    def put_off(self, until: datetime) -> "Task":
        """Its attempt has ended without counting."""
        return Task(until, self.failures, self.last_error, self.losses)


@dataclass(slots=True)
class Visit:
    number: int
    step: AnyStep
    input: State
    entered_at: datetime
    size: int = 0
    max_running: int | None = None
    has_begun: bool = False
    gates: dict[str, Gate] = field(default_factory=dict)
    """By handler: what kept its tasks from starting, until the last of them has."""

    untouched_from: int = 0
    running: dict[int, Task] = field(default_factory=dict)
    waiting: dict[int, Task] = field(default_factory=dict)
    waiting_order: list[tuple[datetime, int]] = field(default_factory=list)
    outputs: dict[int, bytes] = field(default_factory=dict)
    outputs_size: int = 0
    failures: dict[int, Failure] = field(default_factory=dict)

    child_ids: list[str] | None = None
    child_indexes: dict[str, list[int]] = field(default_factory=dict)

    @property
    def unresolved(self) -> int:
        return self.size - len(self.outputs) - len(self.failures)

    @property
    def has_tasks_left(self) -> bool:
        return self.untouched_from < self.size or bool(self.waiting)

    def call(self, index: int) -> Call:
        calls = self.step.calls()
        return calls[index % len(calls)]

    def next_tasks(self) -> Iterator[tuple[int, datetime | None]]:
        """The index and earliest time of each handler's next task, without walking every item."""
        calls = len(self.step.calls())
        if not calls or len(self.running) == self.max_running:
            return
        for index in range(self.untouched_from, min(self.untouched_from + calls, self.size)):
            yield index, None
        for at, index in self.waiting_order[:calls]:
            yield index, at

    def suspicion(self, index: int) -> Suspicion:
        """Of a task that is not running."""
        if (task := self.waiting.get(index)) is None:
            return Suspicion.NONE
        return suspicion(task.losses, self.call(index).max_attempts - task.failures)

    def start(self, index: int, at: datetime, worker: str, token: int) -> None:
        if index in self.waiting:
            earlier = self.waiting.pop(index)
            del self.waiting_order[bisect_left(self.waiting_order, (earlier.at, index))]
            self.running[index] = earlier._replace(at=at, worker=worker, token=token)
        else:
            for passed_over in range(self.untouched_from, index):
                self.put_back(passed_over, Task(self.entered_at))
            self.untouched_from = index + 1
            self.running[index] = Task(at, 0, None, 0, worker, token)
        if self.gates and not self.has_tasks_left:
            self.gates = {}

    def hold_back(self, index: int, gate: Gate) -> None:
        self.gates = self.gates | {self.call(index).handler: gate}

    def put_back(self, index: int, task: Task) -> None:
        self.waiting[index] = task
        insort(self.waiting_order, (task.at, index))

    def add_output(self, index: int, output: bytes) -> None:
        self.outputs[index] = output
        self.outputs_size += len(output)

    def await_runs(self, run_ids: list[str]) -> None:
        self.child_ids, self.size, self.child_indexes = run_ids, len(run_ids), {}
        for index, run_id in enumerate(run_ids):
            self.child_indexes.setdefault(run_id, []).append(index)

    def awaits(self, run_id: str) -> bool:
        indexes = self.child_indexes.get(run_id)
        return indexes is not None and not (
            indexes[0] in self.outputs or indexes[0] in self.failures
        )

    def awaited_ids(self) -> Iterator[str]:
        return filter(self.awaits, self.child_indexes)

    def afresh(self, now: datetime) -> None:
        """Forget every failure, and keep every output that can be used."""
        unusable = self.step.unusable_outputs(self)
        self.outputs_size -= sum(len(self.outputs.pop(index)) for index in unusable)
        indexes = [*self.waiting, *self.failures, *unusable] if self.step.calls() else []
        self.waiting = dict.fromkeys(indexes, Task(now))
        self.waiting_order = sorted((now, index) for index in indexes)
        self.failures = {}
        self.entered_at = now

    def copy(self) -> "Visit":
        return replace(
            self,
            running=self.running.copy(),
            waiting=self.waiting.copy(),
            waiting_order=self.waiting_order.copy(),
            outputs=self.outputs.copy(),
            failures=self.failures.copy(),
        )
