"""The event that follows a history which was made by another run, or in another database."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pydantic import Field

from ..steps.children import Starter
from ..steps.handlers import Then
from ..visit import Visit
from .base import Encoded, RunEvent
from .lifecycle import revive

if TYPE_CHECKING:
    from ..progress import Progress
    from ..run import Run


class Forked(RunEvent):
    """The events before this one were copied from another run. From here on the two part."""

    source_id: str
    put: dict[str, Encoded] = Field(default={})

    def apply(self, run: Run) -> None:
        progress = run.progress
        # What was in flight is the original's to pay for, and what it did is its to undo.
        for hold in tuple(progress.holds):
            progress.settle(hold, 0)
        progress.to_undo.clear()
        progress.state = progress.state.changed(self.put, {}, ())
        for visit in tuple(progress.visits.values()):
            progress.interrupt(visit, self.timestamp)
            visit.afresh(self.timestamp)
            visit.gates = {}
            if not run.definition.code:
                self._give_new_state(progress, visit)
        progress.is_paused = progress.is_imported = False
        progress.mismatch, progress.unfit_workers = None, ()
        run._created_on = self.timestamp
        revive(run, self)

    def _give_new_state(self, progress: Progress, visit: Visit) -> None:
        """A step keeps its finished items, unless the list that they came from has changed."""
        step, visit.input = visit.step, progress.state
        list_key = getattr(step, "items_key", None) or getattr(step, "ids_key", None)
        has_started_runs = isinstance(step, Starter) and visit.child_ids is not None
        if isinstance(step, Then) or (list_key in self.put and not has_started_runs):
            progress.close(visit.number, self.timestamp)
            again = Visit(visit.number, step, progress.state, self.timestamp)
            progress.visits[visit.number] = again
            step.enter(again)


class Imported(RunEvent):
    """The run arrived unfinished from another database. It is paused, and so is its deadline."""

    def apply(self, run: Run) -> None:
        progress = run.progress
        progress.is_paused = progress.is_imported = True
        # A deadline that had passed would run compensations before anyone chose to resume.
        progress.deadline_at = None
        progress.draining.clear()
        for visit in progress.visits.values():
            progress.interrupt(visit, self.timestamp)
