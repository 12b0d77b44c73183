"""Holds that wait their turn for room in a budget."""

from datetime import datetime

from ..run.aggregate import Run
from ..run.progress import WaitingHold
from .base import TaskEvent


class HoldQueued(TaskEvent):
    """The wait is known by this event's version. It ends with its attempt, if not before."""

    up_to: int
    asked_at: datetime
    waits_for: str
    kept_free: dict[str, int]
    """For each budget in whose line it stands: what new steps must leave."""
    has_spent: bool = False
    is_uncalled: bool = False
    """The handler had to step back, and is not called again before the hold's turn."""

    def apply(self, run: Run) -> None:
        run.progress.waiting_holds[self.originator_version] = WaitingHold(
            self.visit,
            self.index,
            run.progress.step_runs[self.visit].running[self.index].token,
            self.up_to,
            self.asked_at.timestamp(),
            self.waits_for,
            self.kept_free,
            self.has_spent,
            self.is_uncalled,
        )


class HoldDequeued(TaskEvent):
    """It is about to be placed or to wait for another budget, or it was refused or given up."""

    queued: int

    def apply(self, run: Run) -> None:
        del run.progress.waiting_holds[self.queued]
