"""The Run aggregate: a pinned definition, and the progress that its events fold into.

    running --+--> completed
       ^      +--> failed, cancelled
       |      +--> compensating --> failed, cancelled
       +-- retry or raise_budget, from failed, unless it was compensated

Commands are functions in `domain.commands`. They decide, and `record` what they decided.
"""

from collections.abc import Callable
from datetime import datetime
from typing import Any, Self

from eventsourcing.domain import BaseAggregate, OriginatorVersionError

from ..budgets.meters import Amounts
from ..definitions.definition import Definition
from ..definitions.steps.base import Step
from ..model import Event
from ..status import Status
from .progress import Progress
from .step_index import MOST_UNINDEXED, IndexedStepRuns
from .step_run import StepRun
from .step_runs import StepRuns


class RunEvent(Event):
    def apply(self, run: "Run") -> None:
        """Fold the event into the run. This never refuses: the decision has been made."""
        raise NotImplementedError


class Run(BaseAggregate[str]):
    known_shares: tuple[tuple[int, int], dict[str, Amounts]] | None = None
    """The last answer of `meter_readings.shares`, and the moment that it is about."""

    def __init__(self, definition: Definition, progress: Progress) -> None:
        self.definition = definition
        self.progress = progress
        self.now = self.modified_on
        self.new_events: list[RunEvent] = []
        origin = progress.origin
        self.is_metered = bool(origin.trees or origin.routing.charge_to or definition.uses_groups)
        """Whether it may count on a meter that other runs share. Most runs do not."""
        self.cost_meters = origin.cost_meters() if self.is_metered else []
        if isinstance(progress.step_runs, IndexedStepRuns):  # It is a copy.
            progress.step_runs.progress = progress
        elif progress.step_runs or progress.failed_step_runs:
            for step_run in (*progress.step_runs.values(), *progress.failed_step_runs.values()):
                self.note_groups(step_run.step)
            self.index_if_wide()

    @classmethod
    def restore(
        cls,
        run_id: str,
        version: int,
        times: tuple[datetime, datetime],
        definition: Definition,
        progress: Progress,
    ) -> Self:
        # The library's way to construct would resolve a topic, and so import by a stored name.
        run = cls.__new__(cls)
        run.__base_init__(run_id, version, times[0])
        run.modified_on = times[1]
        cls.__init__(run, definition, progress)
        return run

    def fold(self, event: RunEvent) -> None:
        if event.originator_version != self._version + 1:
            raise OriginatorVersionError(event.originator_version, self._version + 1)
        event.apply(self)
        self._version, self._modified_on = event.originator_version, event.timestamp

    def note_groups(self, step: Step) -> None:
        """Code becomes metered when it first asks for a step that has a group."""
        for call in step.calls():
            self.is_metered |= call.is_grouped

    def index_if_wide(self) -> None:
        """An index pays only while many steps are open."""
        progress, step_runs = self.progress, self.progress.step_runs
        if type(step_runs) is StepRuns:
            if len(step_runs) > MOST_UNINDEXED:
                progress.step_runs = IndexedStepRuns(self._id, progress, step_runs)
        elif len(step_runs) < MOST_UNINDEXED // 2:
            progress.step_runs = StepRuns({each.number: each for each in step_runs.values()})

    def can_go_on_from(self, step_run: StepRun) -> bool:
        """Whether the run may outlive the failure of one of this step's tasks."""
        return bool(self.definition.code) or step_run.step.tolerates_failures()

    def at(self, now: datetime) -> Self:
        """Set the time for the next commands. A history's timestamps never go backwards."""
        self.now = max(now, self._modified_on)
        return self

    def restart_clock(self, now: datetime) -> None:
        """A fork dates from when it was made, and not from the first event that it copied."""
        self._created_on = now

    def record(self, kind: Callable[..., RunEvent], **fields: Any) -> None:
        event = kind(
            originator_id=self._id,
            originator_version=self._version + 1,
            timestamp=self.now,
            **fields,
        )
        self.fold(event)
        self.new_events.append(event)

    def record_at(self, step_run: StepRun, kind: Callable[..., RunEvent], **fields: Any) -> None:
        """Record an event about this step."""
        self.record(kind, step=step_run.step.name, visit=step_run.number, **fields)

    def collect_events(self) -> list[RunEvent]:  # type: ignore[override]
        collected, self.new_events = self.new_events, []
        return collected

    def copy(self) -> Self:
        times = (self._created_on, self._modified_on)
        twin = self.restore(self._id, self._version, times, self.definition, self.progress.copy())
        twin.is_metered = self.is_metered
        return twin

    @property
    def has_ended(self) -> bool:
        return self.progress.ended_at is not None

    @property
    def is_active(self) -> bool:
        return not (self.progress.is_paused or self.progress.ended_at)

    @property
    def status(self) -> Status:
        progress = self.progress
        if progress.is_paused:
            return Status.PAUSED
        if progress.phase is not Status.RUNNING or progress.unread_since:
            return progress.phase
        status = Status.RUNNING
        for step_run in progress.step_runs.of_each_status():
            if step_run.step.calls():
                return Status.RUNNING
            if status is Status.RUNNING:
                status = step_run.step.status
        return status

    @property
    def current_step(self) -> str | None:
        """Where the run is or, if it did not complete, where it stopped."""
        progress = self.progress
        if progress.ended_at:
            return progress.failure.step if progress.failure else None
        for step_run in progress.step_runs.of_each_status():
            return step_run.step.name
        return None
