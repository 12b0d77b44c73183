"""Steps that collect many outputs, of items or of child runs, until they have enough."""

from __future__ import annotations

from dataclasses import replace
from datetime import datetime
from typing import TYPE_CHECKING, Any, Literal

from .. import cbor, values
from ..errors import StepFailedError
from ..failure import Failure
from ..state import Update
from .base import Done, Step

if TYPE_CHECKING:
    from ..progress import Progress
    from ..visit import Visit

Mode = Literal["all", "first_success", "quorum", "best_effort"]


class Gathering(Step):
    result_key: str
    mode: Mode = "all"
    quorum: int | None = None
    failures_key: str | None = None

    def successes_needed(self, size: int) -> int:
        if self.mode == "all":
            return size
        return min(size, 1) if self.mode == "first_success" else self.quorum or 0

    def outcome(self, visit: Visit, progress: Progress, now: datetime) -> Done | None:
        needed = self.successes_needed(visit.size)
        if visit.size - len(visit.failures) < needed:
            raise self._out_of_reach(visit, needed)
        if len(visit.outputs) < needed or (self.mode == "best_effort" and visit.unresolved):
            return None
        put = {self.result_key: cbor.array([visit.outputs[i] for i in sorted(visit.outputs)])}
        if self.failures_key:
            report = [_described(*entry) for entry in sorted(visit.failures.items())]
            put[self.failures_key] = values.encode(report, "The list of failures")
        return Done(Update(put))

    def size_with(self, visit: Visit, progress: Progress, output: bytes) -> int:
        size = cbor.head_size(len(visit.outputs) + 1) + visit.outputs_size + len(output)
        return progress.state.size_with({self.result_key: size})

    def blame(self, index: int, failure: Failure) -> Failure:
        """The step's failure, given the one that put success out of reach."""
        return replace(failure, message=f"{failure.message} (item {index})")

    def _out_of_reach(self, visit: Visit, needed: int) -> StepFailedError:
        if not visit.failures:
            message = f"{self.name!r} has a quorum of {needed}, out of only {visit.size}."
            return self.failed("step_failed", message)
        return StepFailedError(self.blame(*next(reversed(visit.failures.items()))))


def _described(index: int, failure: Failure) -> dict[str, Any]:
    return {"index": index, "error_type": failure.error_type, "message": failure.message}
