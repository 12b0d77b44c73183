"""The steps that need no handler and no word from outside: they end by the clock or the state."""

from datetime import datetime, timedelta
from typing import Literal

from ...status import Pending
from ...values.state import Update
from .base import Done, Step
from .view import RunView, StepProgress


class Delay(Step):
    kind: Literal["delay"]
    seconds: float
    is_timeout: bool = False
    """In code: the timer of `asyncio.timeout` or the like, which may cut other steps short."""
    until: datetime | None = None
    """In code: a fixed time, in place of `seconds`."""

    def due_at(self, progress: StepProgress) -> datetime:
        return self.until or progress.entered_at + timedelta(seconds=self.seconds)

    def outcome(self, progress: StepProgress, run: RunView, now: datetime) -> Done | None:
        return Done() if now >= self.due_at(progress) else None

    def pending(self, progress: StepProgress, run: RunView) -> Pending:
        until = self.due_at(progress)
        return Pending("timer", f"Waiting for a timer, until {until:%F %T} UTC.", until=until)


class RepeatUntil(Step):
    kind: Literal["repeat_until"]
    step_name: str
    state_key: str
    max_iterations: int | None = None

    def jump_targets(self) -> tuple[str, ...]:
        return (self.step_name,)

    def due_at(self, progress: StepProgress) -> datetime:
        return progress.entered_at

    def outcome(self, progress: StepProgress, run: RunView, now: datetime) -> Done:
        if run.state.get(self.state_key):
            return Done()
        iterations = run.repeats.get(self.name, 0) + 1
        if self.max_iterations is not None and iterations >= self.max_iterations:
            message = f"{self.state_key!r} is not true after max_iterations, {iterations}."
            raise self.failed("max_iterations", message)
        return Done(Update(next_step=self.step_name))
