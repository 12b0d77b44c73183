"""A history in hand, from a database or a file, and what each of its events changed."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..domain import reports, values
from ..domain.definition import Definition
from ..domain.errors import ArgumentError
from ..domain.events.base import RunEvent
from ..domain.events.lifecycle import Dispatched
from ..domain.run import Run
from ..domain.state import State
from ..domain.status import Status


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

    def up_to(self, version: int | None) -> "History":
        if version is not None and version > len(self.events):
            run_id, count = self.events[0].originator_id, len(self.events)
            raise ArgumentError(f"Run {run_id} has {count} events, so there is no event {version}.")
        return History(self.definition, self.events[:version])

    def folds(self) -> Iterator[tuple[RunEvent, Run]]:
        """Each event, with the run just after it. It is the same run every time."""
        first, *others = self.events
        assert isinstance(first, Dispatched)
        yield first, (run := Run.begin(first, self.definition))
        for event in others:
            run.fold(event)
            yield event, run

    def run(self) -> Run:
        return deque(self.folds(), maxlen=1)[0][1]

    def changes(self) -> Iterator[Change]:
        state, figures = State(), dict[str, int]()
        for event, run in self.folds():
            before, state = state.entries, run.progress.state
            figures = figures or dict(run.progress.budget.limits)
            earlier, figures = figures, reports.budget_of(run) | {"held": run.progress.budget.held}
            tails: dict[str, bytes] = getattr(event, "extend", {})
            yield Change(
                event,
                run.status,
                {
                    key: values.decode(value)
                    for key, value in state.entries.items()
                    if key not in tails and before.get(key) != value
                },
                {key: values.decode(tail) for key, tail in tails.items()},
                [key for key in before if key not in state.entries],
                {
                    name: (earlier.get(name, 0), figure)
                    for name, figure in figures.items()
                    if earlier.get(name, 0) != figure
                },
            )
