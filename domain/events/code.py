"""What a workflow written as code asked for, and was told. These rebuild its function."""

from datetime import datetime

from pydantic import Field

from ..definitions.steps import AnyStep
from ..failure import Failure
from ..run.aggregate import Run, RunEvent
from ..run.progress import AsyncioVersion, Progress
from ..values.state import State
from .base import Dated, Encoded, StepEvent, StepOpener, WithDeltas

MAX_UNFIT_WORKERS = 16


class CodeEvent(RunEvent):
    """Recorded for the function, which has therefore been given every event before this one."""

    def apply(self, run: Run) -> None:
        run.progress.unread_since = 0
        run.progress.failed_step_runs.clear()


class StepRequested(CodeEvent, StepOpener):
    step: AnyStep
    input: dict[str, Encoded] = Field(default_factory=dict)
    asyncio_version: AsyncioVersion | None = None
    """Recorded once: whose `asyncio.wait_for` the function uses, on every Python."""

    def apply(self, run: Run) -> None:
        super().apply(run)
        run.note_groups(self.step)
        run.index_if_wide()
        run.progress.asyncio_version = self.asyncio_version or run.progress.asyncio_version
        run.progress.open(self.step, State(self.input), self.timestamp)
        if self.as_of:
            self._backdate(run.progress, self.as_of)
        self.start_attempt(run)

    def _backdate(self, progress: Progress, as_of: datetime) -> None:
        """Work cannot start in the past, so the timers that may be meant for it are put off."""
        if self.step.begins_with_a_worker():
            for timer in progress.timers_set_after(as_of):
                timer.entered_at += self.timestamp - as_of
                timer.backdated_on = None
        else:
            step_run = progress.step_runs[progress.step_run_count]
            step_run.entered_at = as_of
            step_run.backdated_on = self.timestamp if self.step.kind == "delay" else None


class StepAbandoned(CodeEvent, StepEvent):
    """The function stopped waiting for the step. Attempts that were running are charged."""

    cost_units: int = 0

    def apply(self, run: Run) -> None:
        super().apply(run)
        if self.visit in run.progress.step_runs:
            run.progress.close(self.visit, self.timestamp)
        run.progress.budget.cost_units += self.cost_units


class StatePublished(WithDeltas):
    """It leaves the news unread, so that a run which fails next can still be retried."""

    put: dict[str, Encoded] = Field(default_factory=dict)
    extend: dict[str, Encoded] = Field(default_factory=dict)

    def apply(self, run: Run) -> None:
        state = run.progress.state
        run.progress.state = state.changed(self.filled(self.put, state), self.extend, ())


class StartedOver(CodeEvent, Dated):
    """One transition. The function is called afresh, and is never told of anything earlier."""

    encoded_state: dict[str, Encoded] = Field(default_factory=dict, serialization_alias="state")
    changed_input: dict[str, Encoded] = Field(default_factory=dict)
    """In a fork: what is merged into the state that the function is called with."""
    last_visit: int
    """How many steps the run had asked for. Their numbers go on from here."""
    unanswered: tuple[str, ...] = ()
    """The tokens of the messages that now get no reply."""

    def apply(self, run: Run) -> None:
        super().apply(run)
        progress = run.progress
        progress.state = State().changed(self.encoded_state, {}, ())
        progress.budget.transitions += 1
        progress.as_of = self.as_of
        progress.unread_since = progress.started_over_at = self.originator_version
        if progress.session:
            progress.session = progress.session._replace(unanswered=0)


class Patched(RunEvent):
    patch: str
    since: int
    """The patch is true from when the function was given the event of this version."""

    def apply(self, run: Run) -> None:
        pass


class Suspended(CodeEvent):
    """The function went on and asked for nothing new."""

    def apply(self, run: Run) -> None:
        run.progress.unread_since = 0


class StepFailed(StepEvent, Dated):
    """It counts as a transition, so that a loop which catches it still ends."""

    failure: Failure
    cost_units: int = 0

    def apply(self, run: Run) -> None:
        progress = run.progress
        progress.failed_step_runs[self.version] = progress.close(self.visit, self.timestamp)
        progress.as_of = self.as_of
        progress.budget.transitions += 1
        progress.budget.cost_units += self.cost_units
        progress.unread_since = progress.unread_since or self.originator_version


class Blocked(RunEvent):
    """This worker's code does not fit the history. The run waits for a worker whose code does."""

    worker: str
    recorded: str
    asked: str

    def apply(self, run: Run) -> None:
        progress = run.progress
        progress.mismatch = f"the history has {self.recorded}, and the code asked for {self.asked}"
        progress.unfit_workers = (*progress.unfit_workers, self.worker)[-MAX_UNFIT_WORKERS:]


class Unblocked(RunEvent):
    def apply(self, run: Run) -> None:
        run.progress.mismatch = None
