"""A history in hand, from a database or a file, and what each of its events changed."""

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
    budget: dict[str, tuple[int | None, int]]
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
        *_, (_, run) = self.folds()
        return run

    def changes(self) -> Iterator[Change]:
        before, figures = State(), dict.fromkeys(_COUNTERS, 0)
        for event, run in self.folds():
            after = run.progress.state
            now = reports.budget_of(run) | {"held": run.progress.budget.held}
            tails = getattr(event, "extend", {})
            touched = {} if after is before else after.entries
            put = {
                k: v for k, v in touched.items() if k not in tails and before.entries.get(k) != v
            }
            yield Change(
                event,
                run.status,
                {key: values.decode(value) for key, value in put.items()},
                {key: values.decode(tail) for key, tail in tails.items()},
                [] if after is before else [k for k in before.entries if k not in after.entries],
                {name: (figures.get(name), n) for name, n in now.items() if figures.get(name) != n},
            )
            before, figures = after, now


_COUNTERS = ("transitions", "cost_units", "started_workflows", "public_state_bytes", "held")
