"""A snapshot is only a cache of a fold. One under another topic, or unreadable, is passed over."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from functools import cache

from pydantic import TypeAdapter

from ...domain.definitions.definition import Definition
from ...domain.run.aggregate import Run
from ...domain.run.progress import Progress
from ...domain.values import piecemeal
from ..database.writes import Stored
from . import bodies

PREFIX = "reins:Snapshot"
_TOPIC = f"{PREFIX}.1"  # Change the number with the shape of Progress.

_LEAST_WEIGHT_BETWEEN = 48 * 1024
_BYTES_PER_STEP = 450
_BYTES_PER_SIGNAL = 100
_NEGLIGIBLE_BYTES = 4096

_Contents = tuple[str, datetime, datetime, Progress]
"""The definition's hash, the times of the first and the last event, and the fold."""


@dataclass(slots=True)
class LastSnapshot:
    """Copies of a run share this, or each would take the snapshot that was due."""

    size: int = 0
    pending_size: int = 0
    at_weight: int = 0

    def note(self, run: Run, snapshot: Stored, weight: int) -> None:
        self.size, self.at_weight = len(snapshot.state), weight
        self.pending_size = _pending_size(run.progress)

    def is_outdated(self, run: Run, weight: int, *, is_eager: bool) -> bool:
        """A new one waits until it saves as much as it costs, so all together stay linear.

        One that is full of steps and signals which have gone since makes way for a smaller one.
        """
        since, progress = weight - self.at_weight, run.progress
        if (is_eager or since > _LEAST_WEIGHT_BETWEEN) and since > self.size:
            outputs = sum([step_run.outputs_size for step_run in progress.step_runs.running()])
            return since > 2 * (progress.state.size + outputs + _pending_size(progress))
        return self.pending_size > _NEGLIGIBLE_BYTES and self.pending_size > max(
            4 * _pending_size(progress), self.size // 2
        )


def _pending_size(progress: Progress) -> int:
    """About how much of a snapshot is unread signals, and open steps beyond the usual one."""
    signals, steps = progress.signals, max(len(progress.step_runs) - 1, 0)
    return signals.size + _BYTES_PER_SIGNAL * len(signals) + _BYTES_PER_STEP * steps


@cache
def _adapter() -> TypeAdapter[_Contents]:
    return TypeAdapter(_Contents)


def take(run: Run) -> Stored:
    contents = run.definition.hash, run.created_on, run.modified_on, run.progress
    parts = _adapter().dump_python(contents, by_alias=True)
    return Stored(run.id, run.version, _TOPIC, bodies.pack(parts, piecemeal.dumps))


def restore(stored: Stored, definition: Callable[[str], Definition]) -> Run | None:
    if stored.topic != _TOPIC:
        return None
    try:
        contents = _adapter().validate_python(bodies.unpack(stored.state))
        definition_hash, created_on, modified_on, progress = contents
        pinned = definition(definition_hash)
    except (ValueError, TypeError, LookupError):
        return None
    return Run.restore(
        stored.stream_id, stored.version, (created_on, modified_on), pinned, progress
    )
