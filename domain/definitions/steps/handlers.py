"""The steps that run handlers. Each call of a handler within a step is a task, with an index."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Literal, Self

from ...budgets.budget import Work
from ...errors import StepFailedError
from ...values import cbor, codec, notes
from ...values.state import State, Update
from ..call import Call
from .base import RESULT, Done, Step, list_length
from .gathering import Gathering
from .view import RunView, StepProgress

_DROPPED = b"\xf7"  # CBOR's "undefined", which no storable value is.


class Then(Step):
    """One handler. Its result completes the step, unless in code it must wait for its turn."""

    kind: Literal["then"]
    call: Call
    compensate: Call | None = None

    @classmethod
    def of(cls, call: Call, compensate: Call | None = None) -> Self:
        return cls(kind="then", name=call.handler, call=call, compensate=compensate)

    def calls(self) -> tuple[Call, ...]:
        return (self.call,)

    def enter(self, progress: StepProgress) -> None:
        progress.size = 1

    def work(self, progress: StepProgress) -> Work | None:
        return Work(0 if progress.paid else self.call.cost_units)

    def outcome(self, progress: StepProgress, run: RunView, now: datetime) -> Done | None:
        if progress.failures:
            raise StepFailedError(progress.failures[0])
        return Done(Update({RESULT: progress.outputs[0]})) if progress.outputs else None


class Undo(Then):
    """The compensation of an earlier step. No definition holds one; a failing run makes them."""

    kind: Literal["undo"]  # type: ignore[assignment]
    original_visit: int


class ForEach(Gathering):
    kind: Literal["for_each"]
    items_key: str
    call: Call
    concurrency: int | None = None

    def calls(self) -> tuple[Call, ...]:
        return (self.call,)

    def enter(self, progress: StepProgress) -> None:
        progress.size = list_length(progress.input, self.items_key)
        progress.max_running = self.concurrency

    def check(self, progress: StepProgress, run: RunView) -> None:
        self.require_list(progress.input, self.items_key)
        run.budget.admit_items(progress.size)

    def work(self, progress: StepProgress) -> Work:
        if self.mode == "best_effort":
            missing = progress.unresolved
        else:
            missing = self.successes_needed(progress.size) - len(progress.outputs)
        return Work(max(missing - len(progress.paid), 0) * self.call.cost_units)


class Parallel(Step):
    kind: Literal["parallel"]
    branches: tuple[Call, ...]

    def calls(self) -> tuple[Call, ...]:
        return self.branches

    def enter(self, progress: StepProgress) -> None:
        progress.size = len(self.branches)

    def is_decided(self, progress: StepProgress) -> bool:
        return bool(progress.failures) or not progress.unresolved

    def work(self, progress: StepProgress) -> Work:
        charged = progress.outputs.keys() | progress.paid
        left = (call for index, call in enumerate(self.branches) if index not in charged)
        return Work(sum(call.cost_units for call in left))

    def outcome(self, progress: StepProgress, run: RunView, now: datetime) -> Done | None:
        for failure in progress.failures.values():
            raise StepFailedError(failure)
        if progress.unresolved:
            return None
        for first, second, key in _clashes(progress.outputs):
            writers = f"{self.branches[first].handler!r} and {self.branches[second].handler!r}"
            raise self.failed("step_failed", f"{writers} gave {key!r} different values.")
        return Done(_combined(progress.outputs[index] for index in range(progress.size)))

    def size_with(self, progress: StepProgress, run: RunView, output: bytes) -> int:
        is_last, at_most = progress.unresolved == 1, progress.outputs_size + notes.size(output)
        if not is_last and run.budget.has_room_for_state(at_most):
            return at_most  # Merging them at every arrival would take quadratic time.
        # A branch that has yet to end may drop any key, so till then only the new ones count.
        state = run.state if is_last else State()
        return state.size_after(_combined([*progress.outputs.values(), output]))

    def unusable_outputs(self, progress: StepProgress) -> set[int]:
        return {index for clash in _clashes(progress.outputs) for index in clash[:2]}


def branch_output(update: Update) -> bytes:
    """A branch's result in the form in which it waits for the other branches."""
    steering = {"_next_step": update.next_step, "_drop": list(update.drop)}
    return cbor.mapping(
        update.put | {key: codec.encode(value, key) for key, value in steering.items() if value}
    )


def _update(output: bytes) -> Update:
    return Update.of_result(codec.decode(output), "A branch's result", notes.notes_of(output))


def _clashes(outputs: dict[int, bytes]) -> Iterator[tuple[int, int, str]]:
    """Two branches, and a key on which they differ. Dropping a key differs from any value."""
    written: dict[str, tuple[int, bytes]] = {}
    for index in sorted(outputs):
        update = _update(outputs[index])
        writes = update.put | dict.fromkeys(update.drop, _DROPPED)
        if update.next_step:
            writes["_next_step"] = codec.encode(update.next_step, "_next_step")
        for key, value in writes.items():
            writer, first = written.setdefault(key, (index, value))
            if not codec.is_same(first, value):
                yield writer, index, key


def _combined(outputs: Iterable[bytes]) -> Update:
    updates = [*map(_update, outputs)]
    return Update(
        {key: value for update in updates for key, value in update.put.items()},
        tuple(dict.fromkeys(key for update in updates for key in update.drop)),
        next((update.next_step for update in updates if update.next_step), None),
    )
