"""The steps that start other runs, and wait for them."""

from __future__ import annotations

from datetime import datetime
from typing import TYPE_CHECKING, ClassVar, Literal, NamedTuple

from .. import arguments, cbor, ids, values
from ..budget import Work, check_item_count
from ..errors import ArgumentError, RunNotFoundError, StepFailedError
from ..failure import Failure
from ..routing import Routing
from ..state import State, Update
from ..status import Pending, Status
from .base import Done, Step, list_length
from .gathering import Gathering

if TYPE_CHECKING:
    from ..progress import Progress
    from ..visit import Visit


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

    def requests(self, visit: Visit) -> list[ChildRequest]:
        raise NotImplementedError

    def update_at_start(self, run_ids: list[str]) -> Update:
        """What starting these runs adds to the state. It must fit before any of them starts."""
        return Update()

    def due_at(self, visit: Visit) -> datetime | None:
        return visit.entered_at if visit.child_ids is None else None


class StartWorkflows(Starter):
    kind: Literal["start_workflows"]
    items_key: str
    payload_key: str | None = "item"
    """Absent in a workflow written as code, where each item is a child's whole state."""
    inherit_state: bool = False
    key_field: str | None = None

    def enter(self, visit: Visit) -> None:
        visit.size = list_length(visit.input, self.items_key)

    def check(self, visit: Visit, progress: Progress) -> None:
        self.require_list(visit.input, self.items_key)

    def work(self, visit: Visit) -> Work:
        # Used keys start nothing, and which are used is known only when a worker looks.
        is_unknown = self.key_field or visit.child_ids is not None
        return Work(started_workflows=0 if is_unknown else visit.size)

    def requests(self, visit: Visit) -> list[ChildRequest]:
        check_item_count(visit.size)
        inherited = visit.input.entries if self.inherit_state else {}
        return [
            ChildRequest(inherited | self._own_state(item), self._key(index, item))
            for index, item in enumerate(visit.input.get(self.items_key))
        ]

    def update_at_start(self, run_ids: list[str]) -> Update:
        return Update({self.result_key: values.encode(run_ids, "The list of run ids")})

    def outcome(self, visit: Visit, progress: Progress, now: datetime) -> Done | None:
        return None if visit.child_ids is None else Done(self.update_at_start(visit.child_ids))

    def _own_state(self, item: object) -> dict[str, bytes]:
        state = item if self.payload_key is None else {self.payload_key: item}
        return Update.of_data(state, "A child's initial state").put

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

    def pending(self, visit: Visit, progress: Progress) -> Pending:
        if not (awaited := tuple(visit.awaited_ids())):
            return super().pending(visit, progress)
        listed = ", ".join(awaited[:3]) + (" and others" if len(awaited) > 3 else "")
        message = f"Waiting for {len(awaited)} of {visit.size} runs: {listed}."
        return Pending("workflows", message, workflow_ids=awaited)


class WaitForWorkflows(ChildWait, Gathering):
    kind: Literal["wait_for_workflows"]
    ids_key: str
    select: tuple[str, ...] | None = None

    def enter(self, visit: Visit) -> None:
        listed = visit.input.get(self.ids_key) if list_length(visit.input, self.ids_key) else []
        try:
            visit.await_runs([ids.run_id(value) for value in listed])
        except RunNotFoundError:
            visit.child_ids = None

    def check(self, visit: Visit, progress: Progress) -> None:
        self.require_list(visit.input, self.ids_key)
        if visit.child_ids is None:
            found = arguments.shown(visit.input.get(self.ids_key))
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

    def work(self, visit: Visit) -> Work:
        return Work(started_workflows=int(visit.child_ids is None))

    def requests(self, visit: Visit) -> list[ChildRequest]:
        return [ChildRequest(visit.input.entries)]

    def outcome(self, visit: Visit, progress: Progress, now: datetime) -> Done | None:
        if visit.failures:
            raise StepFailedError(visit.failures[0])
        return Done(Update({self.result_key: visit.outputs[0]})) if visit.outputs else None

    def size_with(self, visit: Visit, progress: Progress, output: bytes) -> int:
        return progress.state.size_with({self.result_key: len(output)})
