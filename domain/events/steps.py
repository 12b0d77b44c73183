"""How steps end, and what they learn of other runs."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pydantic import Field

from ..failure import Failure
from ..steps.children import ChildWait
from ..steps.flow import RepeatUntil
from .base import Encoded, StepOpener, VisitEvent

if TYPE_CHECKING:
    from ..run import Run


class StepCompleted(StepOpener, VisitEvent):
    """One transition. It holds only what changed: a list that grew has just its new tail."""

    put: dict[str, Encoded] = Field(default_factory=dict)
    extend: dict[str, Encoded] = Field(default_factory=dict)
    drop: tuple[str, ...] = ()
    next_step: str | None = None
    result: Encoded | None = None
    """In code, a step's result goes to the function and not into the state."""
    used_signals: tuple[str, ...] = ()
    cost_units: int = 1
    """What the attempts that end here cost. Completed items were charged one by one."""

    def apply(self, run: Run) -> None:
        progress = run.progress
        visit = progress.visits[self.visit]
        if len(visit.running) == visit.size == 1:
            progress.end_attempt(visit, 0)
        progress.close(self.visit, self.timestamp)
        progress.budget.transitions += 1
        progress.budget.cost_units += self.cost_units
        for name in self.used_signals:
            del progress.signals[name][0]
            if not progress.signals[name]:
                del progress.signals[name]
        if run.definition.code:
            progress.unread_since = progress.unread_since or self.originator_version
            return
        if self.put or self.extend or self.drop:
            progress.state = progress.state.changed(self.put, self.extend, self.drop)
        if isinstance(visit.step, RepeatUntil):
            progress.repeats[self.step] = (
                progress.repeats.get(self.step, 0) + 1 if self.next_step else 0
            )
        steps, positions = run.definition.steps, run.definition.positions
        position = positions[self.next_step] if self.next_step else positions[self.step] + 1
        if position < len(steps):
            progress.open(steps[position], progress.state, self.timestamp)
            self.start_attempt(run)


class StepUndone(VisitEvent):
    failure: Failure | None = None
    """Set when the compensation gave up. The earlier steps are undone all the same."""

    def apply(self, run: Run) -> None:
        progress = run.progress
        visit = progress.visits[self.visit]
        if visit.running:
            progress.end_attempt(visit, 0)
        progress.close(self.visit, self.timestamp)
        progress.failure = self.failure or progress.failure
        if progress.to_undo:
            progress.open(progress.to_undo.pop(), progress.state, self.timestamp)


class WorkflowsStarted(VisitEvent):
    run_ids: list[str]
    started: int
    """How many are new. A used key gives the id of an earlier run."""

    def apply(self, run: Run) -> None:
        visit = run.progress.visits[self.visit]
        run.progress.begin(visit)
        run.progress.budget.started_workflows += self.started
        if isinstance(visit.step, ChildWait):
            visit.await_runs(self.run_ids)
        else:
            visit.child_ids = self.run_ids


class ChildEnded(VisitEvent):
    child_id: str
    output: Encoded | None = None
    failure: Failure | None = None

    def apply(self, run: Run) -> None:
        visit = run.progress.visits[self.visit]
        for index in visit.child_indexes[self.child_id]:
            if self.failure:
                visit.failures[index] = self.failure
            else:
                visit.add_output(index, self.output or b"")
