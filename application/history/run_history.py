"""A history in hand, from a database or a file, and what each of its events changed."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from ...domain.definitions.definition import Definition
from ...domain.errors import ArgumentError
from ...domain.events import replay
from ...domain.events.base import deltas_of
from ...domain.events.whole_values import WholeValues
from ...domain.run import status_report
from ...domain.run.aggregate import Run, RunEvent
from ...domain.status import Status
from ...domain.values import cbor, codec, notes
from ...domain.values.ids import RunId
from ...domain.values.state import State
from ...infrastructure.event_log.whole_events import WholeEvents
from ..runtime import Runtime


class Change(NamedTuple):
    event: RunEvent
    status: Status
    put: dict[str, Any]
    extended: dict[str, Any]
    """What was added to the end of a list, a mapping or a text."""
    dropped: list[str]
    budget: dict[str, tuple[int, int]]
    """Each figure that changed, before and after. `held` is the sum of the open holds."""


@dataclass(frozen=True, slots=True)
class History:
    definition: Definition
    events: Sequence[RunEvent]

    @classmethod
    def of(cls, runtime: Runtime, run_id: RunId) -> Self:
        events = runtime.store.runs.history(runtime.inbox.process_for(run_id))
        return cls(runtime.store.runs.project(events[:1]).definition, events)

    @classmethod
    def shown(cls, runtime: Runtime, run_id: RunId) -> Self:
        return cls.of(runtime, run_id).whole()

    def whole(self) -> Self:
        """With whole values, where the events have deltas."""
        if not any(map(deltas_of, self.events)):
            return self
        values = WholeValues(lambda _: self.definition)
        return type(self)(self.definition, [*map(values.of, self.events)])

    def up_to(self, version: int | None) -> "History":
        require_event(self.events[0].originator_id, len(self.events), version)
        return History(self.definition, self.events[:version])

    def folds(self) -> Iterator[tuple[RunEvent, Run]]:
        return replay.folds(self.events, lambda _: self.definition)

    def run(self) -> Run:
        return replay.folded(self.events, lambda _: self.definition)

    def changes(self) -> Iterator[Change]:
        state, figures = State(), dict[str, int]()
        for event, run in self.folds():
            before, state = state.entries, run.progress.state
            figures = figures or dict(run.progress.budget.limits)
            earlier, figures = (
                figures,
                status_report.budget_of(run) | {"held": run.progress.budget.held},
            )
            tails: dict[str, bytes] = getattr(event, "extend", {})
            yield Change(
                event,
                run.status,
                {
                    key: codec.decode(value)
                    for key, value in state.entries.items()
                    if key not in tails and _differs(before.get(key), value)
                },
                {key: codec.decode(tail) for key, tail in tails.items() if cbor.split(tail)[0]},
                [key for key in before if key not in state.entries],
                {
                    name: (earlier.get(name, 0), figure)
                    for name, figure in figures.items()
                    if earlier.get(name, 0) != figure
                },
            )


def whole(runtime: Runtime, events: Iterable[RunEvent]) -> list[RunEvent]:
    return [*map(WholeEvents(runtime.store.runs).of, events)]


def _differs(before: bytes | None, after: bytes) -> bool:
    return before is not after and (before is None or notes.data_of(before) != notes.data_of(after))


def require_event(run_id: str, count: int, version: int | None) -> None:
    if version is not None and version > count:
        raise ArgumentError(f"Run {run_id} has {count} events, so there is no event {version}.")
