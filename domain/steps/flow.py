"""The steps that only decide when, or where, the run goes on."""

from __future__ import annotations

from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Literal

from ..state import Update
from ..status import Pending
from .base import Done, Step

if TYPE_CHECKING:
    from ..progress import Progress
    from ..visit import Visit


class Delay(Step):
    kind: Literal["delay"]
    seconds: float

    def due_at(self, visit: Visit) -> datetime:
        return visit.entered_at + timedelta(seconds=self.seconds)

    def outcome(self, visit: Visit, progress: Progress, now: datetime) -> Done | None:
        return Done() if now >= self.due_at(visit) else None

    def pending(self, visit: Visit, progress: Progress) -> Pending:
        until = self.due_at(visit)
        return Pending("timer", f"Waiting for a timer, until {until:%F %T} UTC.", until=until)


class RepeatUntil(Step):
    kind: Literal["repeat_until"]
    step_name: str
    state_key: str
    max_iterations: int | None = None

    def jump_targets(self) -> tuple[str, ...]:
        return (self.step_name,)

    def due_at(self, visit: Visit) -> datetime:
        return visit.entered_at

    def outcome(self, visit: Visit, progress: Progress, now: datetime) -> Done:
        if progress.state.get(self.state_key):
            return Done()
        iterations = progress.repeats.get(self.name, 0) + 1
        if self.max_iterations is not None and iterations >= self.max_iterations:
            message = f"{self.state_key!r} is not true after max_iterations, {iterations}."
            raise self.failed("max_iterations", message)
        return Done(Update(next_step=self.step_name))
