"""What a history asked of its budgets, at each point where a lower limit would have stopped it.

Work that is kept out only by other work in flight waits for it. So a demand counts the earlier
holds of other attempts at what they came to, and not at what they set aside.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

from ..budgets.budget import RUN_LIMITS
from ..definitions.definition import Definition
from ..definitions.steps.handlers import ForEach, Undo
from ..events import code, copies, lifecycle, replay, steps, tasks
from ..events.base import StepOpener
from ..run.aggregate import Run, RunEvent
from ..run.step_run import StepRun

_DECLARED = (
    *(steps.StepCompleted, code.StepFailed, code.StepAbandoned),
    *(tasks.ItemCompleted, tasks.AttemptFailed, tasks.AttemptCharged),
)


class Demand(NamedTuple):
    at: datetime
    limit: str
    needed: int
    kept: int
    """What the run would have cost if this had been refused."""


class Demands:
    def __init__(self, definition: Definition, events: Sequence[RunEvent]) -> None:
        self.asked: list[Demand] = []
        self.committed: list[tuple[datetime, int, int]] = []
        """After each event: the cost that is spent or under way, and the children so far."""
        self.cost_units = 0
        self._figures = _true_figures(events)
        for event, run in replay.folds(events, lambda _: definition):
            before, budget = self.cost_units, run.progress.budget
            self._charge(event, run)
            inherited = run.progress.origin.lineage.cost_units  # A fork could not have saved that.
            for limit, needed, kept in self._of(event, run, before):
                self.asked.append(Demand(event.timestamp, limit, needed, max(kept, inherited)))
            self.committed.append(
                (event.timestamp, self.cost_units + budget.reserved, budget.started_workflows)
            )

    def _charge(self, event: RunEvent, run: Run) -> None:
        if isinstance(event, _DECLARED):
            self.cost_units += event.cost_units
        elif isinstance(event, tasks.HoldPlaced):
            self.cost_units += self._figures[event.version]
        elif isinstance(event, copies.Forked):
            self.cost_units = run.progress.budget.cost_units

    def _of(self, event: RunEvent, run: Run, before: int) -> Iterator[tuple[str, int, int]]:
        progress, budget, spent = run.progress, run.progress.budget, self.cost_units
        if isinstance(event, steps.StepCompleted | code.StepFailed):
            yield "max_transitions", budget.transitions, before
        if event.version == 1 or isinstance(
            event, steps.StepCompleted | code.StatePublished | copies.Forked
        ):
            yield "max_state_bytes", progress.state.size, before
        match event:
            case tasks.HoldPlaced():
                token = progress.holds[event.version].token
                own = sum(
                    hold.amount - self._figures[number]
                    for number, hold in progress.holds.items()
                    if hold.token == token
                )
                yield "max_cost_units", spent + budget.reserved + own, before
            case tasks.HoldSettled():
                yield "max_cost_units", spent + budget.reserved, spent
            case steps.WorkflowsStarted():
                yield "max_transitions", budget.transitions + budget.underway, spent
                yield "max_started_workflows", budget.started_workflows, spent
            case tasks.AttemptStarted():
                yield from self._of_start(run, progress.step_runs[event.visit], event.index)
            case StepOpener(started_by=str()):
                yield from self._of_start(run, progress.step_runs[progress.step_run_count], 0)
            case lifecycle.BudgetExceeded() if event.limit in RUN_LIMITS:
                yield event.limit, event.needed, spent

    def _of_start(self, run: Run, step_run: StepRun, index: int) -> Iterator[tuple[str, int, int]]:
        step, budget, due = step_run.step, run.progress.budget, step_run.cost_due(index)
        if isinstance(step, Undo):
            return
        others = self.cost_units + budget.reserved - due
        if isinstance(step, ForEach):
            yield "max_for_each_items", step_run.size, others
        yield "max_transitions", budget.transitions + budget.underway, others
        # A fan-out with nothing running must be able to pay for all that it still needs.
        work = step.work(step_run) if len(step_run.running) == 1 else None
        if cost_units := max(due, work.cost_units if work else 0):
            yield "max_cost_units", others + cost_units, others


def _true_figures(events: Sequence[RunEvent]) -> Counter[int]:
    figures = Counter[int]()
    for event in events:
        match event:
            case tasks.HoldPlaced():
                figures[event.version] = event.cost_units
            case tasks.HoldSettled():
                figures[event.hold] = event.cost_units
            case tasks.HoldOverrun():
                figures[event.hold] += event.cost_units
            case tasks.ChargeCorrected():
                figures[event.hold] += event.difference
    return figures
