"""How steps end, and what they learn of other runs."""

from pydantic import Field

from ..definitions.steps.children import ChildWait
from ..definitions.steps.flow import Delay, RepeatUntil
from ..failure import Failure
from ..run.aggregate import Run
from .base import Dated, Encoded, StepEvent, StepOpener, WithDeltas


class StepCompleted(WithDeltas, StepOpener, StepEvent):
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
        step_run = progress.step_runs[self.visit]
        if len(step_run.running) == step_run.size == 1:
            progress.end_attempt(step_run, 0, has_succeeded=True)
        progress.close(self.visit, self.timestamp)
        progress.as_of = self.as_of
        progress.budget.transitions += 1
        progress.budget.cost_units += self.cost_units
        for name in self.used_signals:
            progress.take_signal(name)
        if run.definition.code:
            progress.unread_since = progress.unread_since or self.originator_version
            if type(step_run.step) is Delay and step_run.step.is_timeout:
                progress.last_timeout = self.originator_version
            return
        if self.put or self.extend or self.drop or self.deltas:
            put = self.filled(self.put, progress.state)
            progress.state = progress.state.changed(put, self.extend, self.drop)
        if isinstance(step_run.step, RepeatUntil):
            progress.repeats[self.step] = (
                progress.repeats.get(self.step, 0) + 1 if self.next_step else 0
            )
        steps, positions = run.definition.steps, run.definition.positions
        position = positions[self.next_step] if self.next_step else positions[self.step] + 1
        if position < len(steps):
            progress.open(steps[position], progress.state, self.happened_at)
            self.start_attempt(run)


class StepUndone(StepEvent):
    failure: Failure | None = None
    """Set when the compensation gave up. The earlier steps are undone all the same."""

    def apply(self, run: Run) -> None:
        progress = run.progress
        step_run = progress.step_runs[self.visit]
        if step_run.running:
            progress.end_attempt(step_run, 0, has_succeeded=not self.failure)
        progress.close(self.visit, self.timestamp)
        progress.failure = self.failure or progress.failure
        if progress.to_undo:
            progress.open(progress.to_undo.pop(), progress.state, self.timestamp)


class WorkflowsStarted(StepEvent):
    run_ids: list[str]
    started: int
    """How many are new. A used key gives the id of an earlier run."""

    def apply(self, run: Run) -> None:
        step_run = run.progress.step_runs[self.visit]
        run.progress.begin(step_run)
        run.progress.budget.started_workflows += self.started
        if isinstance(step_run.step, ChildWait):
            step_run.await_runs(self.run_ids)
        else:
            step_run.child_ids = self.run_ids


class ChildEnded(StepEvent, Dated):
    child_id: str
    output: Encoded | None = None
    failure: Failure | None = None

    def apply(self, run: Run) -> None:
        step_run = run.progress.step_runs[self.visit]
        step_run.note_arrival(self.as_of)
        for index in step_run.child_indexes[self.child_id]:
            if self.failure:
                step_run.failures[index] = self.failure
            else:
                step_run.add_output(index, self.output or b"")
