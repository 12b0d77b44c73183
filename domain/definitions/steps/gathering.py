"""Steps that collect many outputs, of items or of child runs, until they have enough."""

from dataclasses import replace
from datetime import datetime
from itertools import islice
from typing import Any, Literal

from ...errors import StepFailedError
from ...failure import Failure
from ...values import cbor, codec, notes, sizes
from ...values.state import Update
from .base import Done, Step
from .view import RunView, StepProgress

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

    def tolerates_failures(self) -> bool:
        return self.mode != "all"

    def is_decided(self, progress: StepProgress) -> bool:
        if self.mode == "best_effort":
            return not progress.unresolved
        needed = self.successes_needed(progress.size)
        return not len(progress.outputs) < needed <= progress.size - len(progress.failures)

    def outcome(self, progress: StepProgress, run: RunView, now: datetime) -> Done | None:
        if not self.is_decided(progress):
            return None
        needed = self.successes_needed(progress.size)
        if len(progress.outputs) < needed:
            raise self._out_of_reach(progress, needed)
        # More may have come in during a pause than it took to decide the step.
        firsts = islice(progress.outputs, None if self.mode == "best_effort" else needed)
        put = {self.result_key: cbor.array([progress.outputs[i] for i in sorted(firsts)])}
        if self.failures_key:
            report = [_described(*entry) for entry in sorted(progress.failures.items())]
            put[self.failures_key] = codec.encode(report, "The list of failures")
        return Done(Update(put))

    def size_with(self, progress: StepProgress, run: RunView, output: bytes) -> int:
        size = (
            cbor.head_size(len(progress.outputs) + 1) + progress.outputs_size + notes.size(output)
        )
        return run.state.size_with({self.result_key: size})

    def check_total(self, progress: StepProgress, more_bytes: int) -> None:
        """The outputs are kept together until the step ends, in the state or not."""
        what = f"The list of the results of {self.name!r}"
        sizes.check_size(progress.outputs_size + more_bytes, what, sizes.MAX_STATE_BYTES)

    def blame(self, index: int, failure: Failure) -> Failure:
        """The step's failure, given the one that put success out of reach."""
        return replace(failure, message=f"{failure.message} (item {index})")

    def _out_of_reach(self, progress: StepProgress, needed: int) -> StepFailedError:
        if not progress.failures:
            message = f"{self.name!r} has a quorum of {needed}, out of only {progress.size}."
            return self.failed("step_failed", message)
        decisive = list(progress.failures.items())[max(progress.size - needed, 0)]
        return StepFailedError(self.blame(*decisive))


def _described(index: int, failure: Failure) -> dict[str, Any]:
    return {"index": index, "error_type": failure.error_type, "message": failure.message}
