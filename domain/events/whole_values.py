"""A value that differs little from an earlier one is stored as a delta, and shown whole.

For a key of the state, the earlier value is the one that it replaces. For the result of a branch or
an item, it is a value of the state that the step began with. For a step's result in code, it is one
of the run's recent results. Which of those are kept is part of the stored format.
"""

from collections.abc import Sequence

from ..definitions.definition import Definition
from ..definitions.steps.base import RESULT
from ..errors import DamagedStreamError
from ..run.aggregate import Run, RunEvent
from ..values import deltas, sizes
from ..values.deltas import Delta
from . import replay
from .code import StartedOver, StatePublished
from .steps import StepCompleted
from .tasks import ItemCompleted

_MAX_KEPT_BYTES = 16 * sizes.MIB
_LEAST_COUNTED_BYTES = 64 * 1024


class RecentResults:
    """It must be given every `StepCompleted` since the function was last called, in order."""

    __slots__ = ("_by_visit", "_counted", "size")

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self._by_visit: dict[int, bytes] = {}
        self._counted = self.size = 0

    def take(self, event: StepCompleted, *, is_new: bool = False) -> bytes | None:
        """The event's result. An event that has yet to be saved gets a delta, if one is found."""
        result = event.result
        if not event.deltas:
            if result is None or len(result) < deltas.SMALLEST_WORTH_IT:
                return result
            if is_new and (delta := self._delta_for(result)):
                event.store_as({RESULT: delta})
        if event.deltas:
            earlier = self._drop(event.deltas[RESULT].visit)
            result = result or event.deltas[RESULT].applied_to(earlier)
        assert result is not None
        while self._counted > _MAX_KEPT_BYTES:
            self._drop(next(iter(self._by_visit)))
        self._by_visit[event.visit] = result
        self._counted += max(len(result), _LEAST_COUNTED_BYTES)
        self.size += len(result)
        return result

    def _drop(self, visit: int) -> bytes:
        result = self._by_visit.pop(visit)
        self._counted -= max(len(result), _LEAST_COUNTED_BYTES)
        self.size -= len(result)
        return result

    def _delta_for(self, result: bytes) -> Delta | None:
        found = deltas.from_likeliest(reversed(self._by_visit.items()), result)
        return found and found[1]._replace(visit=found[0])


class WholeValues:
    """Goes through a run's events from the first, and gives each as users see it."""

    def __init__(self, find_definition: replay.FindDefinition) -> None:
        self._find_definition = find_definition
        self._results = RecentResults()
        self._run: Run | None = None

    @property
    def version(self) -> int:
        return self._run.version if self._run else 0

    @property
    def has_ended(self) -> bool:
        return bool(self._run and self._run.has_ended)

    @property
    def size(self) -> int:
        return self._results.size + (self._run.progress.state.size if self._run else 0)

    def of(self, event: RunEvent) -> RunEvent:
        try:
            whole = made_whole(event, self._run, self._results) if self._run else event
        except LookupError as error:
            cause = f"its delta does not follow from the events before it ({error!r})"
            raise DamagedStreamError(event.originator_id, event.version, cause) from error
        self._run = replay.folded([whole], self._find_definition, self._run)
        return whole


def made_whole(event: RunEvent, run: Run, results: RecentResults) -> RunEvent:
    """The run is as it was before the event, and `results` has been through here with each."""
    if isinstance(event, StartedOver):
        results.clear()
    if isinstance(event, StepCompleted) and run.definition.code:
        result = results.take(event)
        return event.whole(result=result) if event.deltas else event
    if isinstance(event, StepCompleted | StatePublished) and event.deltas:
        return event.whole(put=event.filled(event.put, run.progress.state))
    if isinstance(event, ItemCompleted) and event.deltas:
        return event.whole(encoded_output=event.whole_output(run.progress.step_runs[event.visit]))
    return event


def add_deltas(events: Sequence[RunEvent], definition: Definition) -> None:
    """For a history that came whole, and has yet to be saved."""
    results, state = RecentResults(), None
    for event, run in replay.folds(events, lambda _: definition):
        if isinstance(event, StartedOver):
            results = RecentResults()
        elif isinstance(event, StepCompleted) and definition.code:
            results.take(event, is_new=True)
        elif isinstance(event, ItemCompleted) and not definition.code:
            given = run.progress.step_runs[event.visit].input
            event.store_as(given.delta_from_any(event.encoded_output))
        elif isinstance(event, StepCompleted | StatePublished) and state:
            kept = run.progress.state.entries
            event.store_as(
                state.deltas_for({k: v for k, v in event.put.items() if kept.get(k) is v})
            )
        state = run.progress.state
