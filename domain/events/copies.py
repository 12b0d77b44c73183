"""The event that follows a history which was made by another run, or in another database."""

from pydantic import Field

from ..definitions.steps.children import Starter
from ..definitions.steps.handlers import Then
from ..run.aggregate import Run, RunEvent
from ..run.progress import Progress
from ..run.step_run import StepRun
from .base import Encoded
from .lifecycle import BudgetRaised, Retried, revive


class Forked(RunEvent):
    """The events before this one were copied from another run. From here on the two part."""

    source_id: str
    put: dict[str, Encoded] = Field(default={})

    def apply(self, run: Run) -> None:
        progress = run.progress
        # What was in flight is the original's to pay for, and what it did is its to undo.
        for hold in tuple(progress.holds):
            progress.settle(hold, 0)
        progress.budget.cost_units, _ = progress.inheritance()
        progress.to_undo.clear()
        progress.state = progress.state.changed(self.put, {}, ())
        for step_run in tuple(progress.step_runs.values()):
            progress.interrupt(step_run, self.timestamp)
            step_run.afresh(self.timestamp)
            step_run.gates, step_run.paid = {}, set()
            if not run.definition.code:
                self._give_new_state(progress, step_run)
        progress.is_paused = progress.is_imported = False
        progress.mismatch, progress.unfit_workers = None, ()
        run.restart_clock(self.timestamp)
        revive(run, self)

    def _give_new_state(self, progress: Progress, step_run: StepRun) -> None:
        """A step keeps its finished items, unless the list that they came from has changed."""
        step, step_run.input = step_run.step, progress.state
        list_key = getattr(step, "items_key", None) or getattr(step, "ids_key", None)
        has_started_runs = isinstance(step, Starter) and step_run.child_ids is not None
        if isinstance(step, Then) or (list_key in self.put and not has_started_runs):
            progress.close(step_run.number, self.timestamp)
            progress.enter(step_run.number, step, progress.state, self.timestamp)


class Imported(RunEvent):
    """The run arrived unfinished from another database. It is paused, and so is its deadline."""

    paid_holds: tuple[int, ...] = ()
    """Open holds that this database charged before it purged the run, and does not charge again."""

    def apply(self, run: Run) -> None:
        progress = run.progress
        for hold in progress.holds.keys() & self.paid_holds:
            progress.settle(hold, 0)
        progress.is_paused = progress.is_imported = True
        # A deadline that had passed would run compensations before anyone chose to resume.
        progress.deadline_at = None
        progress.draining.clear()
        for step_run in progress.step_runs.values():
            progress.interrupt(step_run, self.timestamp)


def begins_a_course(event: RunEvent) -> bool:
    """Whether copies of a run in two databases can part here, and each do work of its own."""
    if isinstance(event, BudgetRaised):
        return event.continues
    return isinstance(event, Imported | Retried)
