"""What a step sees of its run."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple, Protocol

from ...budgets.budget import Budget
from ...failure import Failure
from ...values import notes
from ...values.state import State


@dataclass(slots=True, kw_only=True)
class StepProgress:
    """What one pass through a step was given, and what its tasks or child runs have given back."""

    input: State
    entered_at: datetime
    size: int = 0
    """How many tasks or child runs it has."""
    max_running: int | None = None

    outputs: dict[int, bytes] = field(default_factory=dict)
    outputs_size: int = 0
    failures: dict[int, Failure] = field(default_factory=dict)
    paid: set[int] = field(default_factory=set)
    """The unresolved tasks whose declared cost has been charged. Their attempts cost no more."""

    settled_at: datetime | None = None
    """When the latest output or failure came, if it had to wait for its turn."""

    child_ids: list[str] | None = None
    child_indexes: dict[str, list[int]] = field(default_factory=dict)

    @property
    def unresolved(self) -> int:
        return self.size - len(self.outputs) - len(self.failures)

    def add_output(self, index: int, output: bytes) -> None:
        self.outputs[index] = output
        self.outputs_size += notes.size(output)

    def note_arrival(self, at: datetime | None) -> None:
        if at:
            self.settled_at = max(at, self.settled_at or at)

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


class Signal(NamedTuple):
    version: int
    received_at: datetime
    payload: bytes
    token: str
    """Of its receipt. A snapshot of release 0.1 that lacks one is passed over."""


class Signals(Protocol):
    """Those that no wait has used."""

    def __contains__(self, name: object) -> bool: ...

    def oldest(self, name: str) -> Signal: ...


class RunView(Protocol):
    state: State
    budget: Budget
    repeats: dict[str, int]
    """By the name of a `repeat_until`: how often it has gone back."""

    @property
    def signals(self) -> Signals: ...
