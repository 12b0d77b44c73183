"""The steps that start other runs, and wait for them."""

from datetime import datetime
from typing import ClassVar, Literal, NamedTuple

from ... import arguments
from ...budgets.budget import Work, check_item_count
from ...errors import ArgumentError, RunNotFoundError, StepFailedError
from ...failure import Failure
from ...status import Pending, Status
from ...values import cbor, codec, ids, notes
from ...values.state import State, Update
from ..routing import Routing
from .base import Done, Step, list_length
from .gathering import Gathering
from .view import RunView, StepProgress


class ChildRequest(NamedTuple):
    state: dict[str, bytes]
    idempotency_key: str | None = None


class Starter(Step):
    """A step that starts runs. A worker does that, since it takes reading other streams."""

    child: str
    child_hash: str | None = None
    """Absent when the child is given by name, and so is that name's current definition."""
    child_routing: Routing | None = None
    result_key: str

    def requests(self, progress: StepProgress) -> list[ChildRequest]:
        raise NotImplementedError

    def update_at_start(self, run_ids: list[str]) -> Update:
        """What starting these runs adds to the state. It must fit before any of them starts."""
        return Update()

    def begins_with_a_worker(self) -> bool:
        return True

    def due_at(self, progress: StepProgress) -> datetime | None:
        return progress.entered_at if progress.child_ids is None else None


class StartWorkflows(Starter):
    kind: Literal["start_workflows"]
    items_key: str
    payload_key: str | None = "item"
    """Absent in a workflow written as code, where each item is a child's whole state."""
    inherit_state: bool = False
    key_field: str | None = None

    def enter(self, progress: StepProgress) -> None:
        progress.size = list_length(progress.input, self.items_key)

    def check(self, progress: StepProgress, run: RunView) -> None:
        self.require_list(progress.input, self.items_key)

    def work(self, progress: StepProgress) -> Work:
        # Used keys start nothing, and which are used is known only when a worker looks.
        is_unknown = self.key_field or progress.child_ids is not None
        return Work(started_workflows=0 if is_unknown else progress.size)

    def requests(self, progress: StepProgress) -> list[ChildRequest]:
        check_item_count(progress.size)
        inherited = progress.input.entries if self.inherit_state else {}
        found = notes.notes_of(progress.input.entries[self.items_key])
        return [
            ChildRequest(
                inherited | self._own_state(item, found.get(index)), self._key(index, item)
            )
            for index, item in enumerate(progress.input.get(self.items_key))
        ]

    def update_at_start(self, run_ids: list[str]) -> Update:
        return Update({self.result_key: codec.encode(run_ids, "The list of run ids")})

    def outcome(self, progress: StepProgress, run: RunView, now: datetime) -> Done | None:
        return (
            None if progress.child_ids is None else Done(self.update_at_start(progress.child_ids))
        )

    def _own_state(self, item: object, found: notes.Notes | None) -> dict[str, bytes]:
        if self.payload_key is not None:
            item, found = {self.payload_key: item}, found and {0: found}
        return Update.of_data(item, "A child's initial state", found).put

    def _key(self, index: int, item: object) -> str | None:
        if self.key_field is None:
            return None
        key = item.get(self.key_field) if isinstance(item, dict) else None
        try:
            text = str(key) if type(key) in ids.KEY_TYPES else key
            return arguments.name(text, f"The key_field {self.key_field!r} of item {index}")
        except ArgumentError as error:
            raise self.failed("step_failed", str(error)) from None


class ChildWait(Step):
    """A step that hears how other runs ended."""

    status: ClassVar[Status] = Status.WAITING_FOR_WORKFLOWS

    def output_of(self, final_state: State) -> bytes:
        return final_state.encoded()

    def pending(self, progress: StepProgress, run: RunView) -> Pending:
        if not (awaited := tuple(progress.awaited_ids())):
            return super().pending(progress, run)
        listed = ", ".join(awaited[:3]) + (" and others" if len(awaited) > 3 else "")
        message = f"Waiting for {len(awaited)} of {progress.size} runs: {listed}."
        return Pending("workflows", message, workflow_ids=awaited)


class WaitForWorkflows(ChildWait, Gathering):
    kind: Literal["wait_for_workflows"]
    ids_key: str
    select: tuple[str, ...] | None = None

    def enter(self, progress: StepProgress) -> None:
        listed = (
            progress.input.get(self.ids_key) if list_length(progress.input, self.ids_key) else []
        )
        try:
            progress.await_runs([ids.run_id(value) for value in listed])
        except RunNotFoundError:
            progress.child_ids = None

    def check(self, progress: StepProgress, run: RunView) -> None:
        self.require_list(progress.input, self.ids_key)
        if progress.child_ids is None:
            found = arguments.shown(progress.input.get(self.ids_key))
            raise self.failed("step_failed", f"{self.ids_key!r} must list run ids, not {found}.")

    def output_of(self, final_state: State) -> bytes:
        if self.select is None:
            return final_state.encoded()
        entries = final_state.entries
        return cbor.mapping({key: entries[key] for key in self.select if key in entries})

    def blame(self, index: int, failure: Failure) -> Failure:
        return failure


class RunWorkflow(ChildWait, Starter):
    kind: Literal["run_workflow"]

    def work(self, progress: StepProgress) -> Work:
        return Work(started_workflows=int(progress.child_ids is None))

    def requests(self, progress: StepProgress) -> list[ChildRequest]:
        return [ChildRequest(progress.input.entries)]

    def outcome(self, progress: StepProgress, run: RunView, now: datetime) -> Done | None:
        if progress.failures:
            raise StepFailedError(progress.failures[0])
        return Done(Update({self.result_key: progress.outputs[0]})) if progress.outputs else None

    def size_with(self, progress: StepProgress, run: RunView, output: bytes) -> int:
        return run.state.size_with({self.result_key: notes.size(output)})
