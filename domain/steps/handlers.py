"""The steps that run handlers. Each call of a handler within a visit is a task, with an index."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import TYPE_CHECKING, Literal

from .. import cbor, values
from ..budget import Work
from ..call import Call
from ..errors import StepFailedError
from ..state import State, Update
from .base import Done, Step, list_length
from .gathering import Gathering

if TYPE_CHECKING:
    from ..progress import Progress
    from ..visit import Visit

_DROPPED = b"\xf7"  # CBOR's "undefined", which no storable value is.


class Then(Step):
    """One handler. Its result completes the step, so there is no output to gather."""

    kind: Literal["then"]
    call: Call
    compensate: Call | None = None

    def calls(self) -> tuple[Call, ...]:
        return (self.call,)

    def enter(self, visit: Visit) -> None:
        visit.size = 1

    def work(self, visit: Visit) -> Work | None:
        return Work(self.call.cost_units)

    def outcome(self, visit: Visit, progress: Progress, now: datetime) -> Done | None:
        if visit.failures:
            raise StepFailedError(visit.failures[0])
        return None


class Undo(Then):
    """The compensation of an earlier visit. No definition holds one; a failing run makes them."""

    kind: Literal["undo"]  # type: ignore[assignment]
    original_visit: int


class ForEach(Gathering):
    kind: Literal["for_each"]
    items_key: str
    call: Call
    concurrency: int | None = None

    def calls(self) -> tuple[Call, ...]:
        return (self.call,)

    def enter(self, visit: Visit) -> None:
        visit.size = list_length(visit.input, self.items_key)
        visit.max_running = self.concurrency

    def check(self, visit: Visit, progress: Progress) -> None:
        self.require_list(visit.input, self.items_key)
        progress.budget.admit_items(visit.size)

    def work(self, visit: Visit) -> Work:
        if self.mode == "best_effort":
            return Work(visit.unresolved * self.call.cost_units)
        missing = self.successes_needed(visit.size) - len(visit.outputs)
        return Work(max(missing, 0) * self.call.cost_units)


class Parallel(Step):
    kind: Literal["parallel"]
    branches: tuple[Call, ...]

    def calls(self) -> tuple[Call, ...]:
        return self.branches

    def enter(self, visit: Visit) -> None:
        visit.size = len(self.branches)

    def work(self, visit: Visit) -> Work:
        left = (call for index, call in enumerate(self.branches) if index not in visit.outputs)
        return Work(sum(call.cost_units for call in left))

    def outcome(self, visit: Visit, progress: Progress, now: datetime) -> Done | None:
        for failure in visit.failures.values():
            raise StepFailedError(failure)
        if visit.unresolved:
            return None
        for first, second, key in _clashes(visit.outputs):
            writers = f"{self.branches[first].handler!r} and {self.branches[second].handler!r}"
            raise self.failed("step_failed", f"{writers} gave {key!r} different values.")
        return Done(_combined(visit.outputs[index] for index in range(visit.size)))

    def size_with(self, visit: Visit, progress: Progress, output: bytes) -> int:
        is_last, at_most = visit.unresolved == 1, visit.outputs_size + len(output)
        if not is_last and progress.budget.has_room_for_state(at_most):
            return at_most  # Merging them at every arrival would take quadratic time.
        # A branch that has yet to end may drop any key, so till then only the new ones count.
        state = progress.state if is_last else State()
        return state.size_after(_combined([*visit.outputs.values(), output]))

    def unusable_outputs(self, visit: Visit) -> set[int]:
        return {index for clash in _clashes(visit.outputs) for index in clash[:2]}


def branch_output(update: Update) -> bytes:
    """A branch's result in the form in which it waits for the other branches."""
    steering = {"_next_step": update.next_step, "_drop": list(update.drop)}
    return cbor.mapping(
        update.put | {key: values.encode(value, key) for key, value in steering.items() if value}
    )


def _update(output: bytes) -> Update:
    return Update.of_result(values.decode(output), "A branch's result")


def _clashes(outputs: dict[int, bytes]) -> Iterator[tuple[int, int, str]]:
    """Two branches, and a key on which they differ. Dropping a key differs from any value."""
    written: dict[str, tuple[int, bytes]] = {}
    for index in sorted(outputs):
        update = _update(outputs[index])
        writes = update.put | dict.fromkeys(update.drop, _DROPPED)
        if update.next_step:
            writes["_next_step"] = values.encode(update.next_step, "_next_step")
        for key, value in writes.items():
            writer, first = written.setdefault(key, (index, value))
            if not values.is_same(first, value):
                yield writer, index, key


def _combined(outputs: Iterable[bytes]) -> Update:
    updates = [*map(_update, outputs)]
    return Update(
        {key: value for update in updates for key, value in update.put.items()},
        tuple(dict.fromkeys(key for update in updates for key in update.drop)),
        next((update.next_step for update in updates if update.next_step), None),
    )
