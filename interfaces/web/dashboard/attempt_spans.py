"""What a run did and when, found by watching it as its events are folded."""

from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from ....domain.definitions.steps import AnyStep
from ....domain.definitions.steps.handlers import Parallel, Then, Undo
from ....domain.events.base import StepEvent
from ....domain.events.steps import StepCompleted, StepUndone
from ....domain.events.tasks import AttemptDeferred, ItemCompleted
from ....domain.run.aggregate import Run, RunEvent
from ....domain.run.step_run import StepRun, Task
from ....domain.status import Status


class Entry(NamedTuple):
    """The run entered a step."""

    version: int
    step: AnyStep
    size: int


class Ending(NamedTuple):
    version: int
    at: datetime
    outcome: str
    note: str = ""


@dataclass(slots=True)
class Span:
    """One attempt of a handler, or one wait."""

    label: str
    version: int
    began_at: datetime
    attempt: int = 0
    """0 for a wait."""
    worker: str | None = None
    is_item: bool = False
    """An item or a branch ends by an event of its own, unless its step no longer needs it."""
    ending: Ending | None = None


class Activity:
    def __init__(self) -> None:
        self.entries: list[Entry] = []
        self.spans: list[Span] = []
        self._open: dict[int, dict[tuple[int, int], Span]] = {}
        """By step run, and then by the task's index and token."""
        self._step_run_count = 0
        self._standing: tuple[int, int, bool] | None = None

    def note(self, event: RunEvent, run: Run) -> None:
        """`run` has just folded the event."""
        progress = run.progress
        touched = {event.visit} if isinstance(event, StepEvent) else set()
        if progress.step_run_count > self._step_run_count:
            touched.add(number := progress.step_run_count)
            self._step_run_count, step_run = number, progress.step_runs[number]
            self.entries.append(Entry(event.version, step_run.step, step_run.size))
        # Code can have thousands of steps open, and few events concern them all.
        standing = progress.interruptions, progress.revivals, progress.phase is Status.RUNNING
        if standing != self._standing or run.has_ended:
            self._standing, touched = standing, {*self._open, *progress.step_runs}
        for number in sorted(touched):
            self._compare(number, None if run.has_ended else progress.step_runs.get(number), event)

    def _compare(self, number: int, step_run: StepRun | None, event: RunEvent) -> None:
        before = self._open.pop(number, {})
        if step_run:
            after = self._open[number] = {}
            for index, task in step_run.running.items() if step_run.step.calls() else [(0, None)]:
                key = index, task.token if task else 0
                if (span := before.pop(key, None)) is None:
                    self.spans.append(span := _span(step_run, index, task, event))
                after[key] = span
        for span in before.values():
            span.ending = Ending(event.version, event.timestamp, *_outcome(span, number, event))


def _span(step_run: StepRun, index: int, task: Task | None, event: RunEvent) -> Span:
    step, label = step_run.step, step_run.step.name
    if task is None:
        return Span(label, event.version, event.timestamp)
    is_item = not isinstance(step, Then)
    if isinstance(step, Undo):
        label = f"undo {label}"
    elif isinstance(step, Parallel):
        label = step.branches[index].handler
    elif is_item:
        label = f"{label}[{index}]"
    return Span(label, event.version, event.timestamp, task.failures + 1, task.worker, is_item)


def _outcome(span: Span, number: int, event: RunEvent) -> tuple[str, str]:
    if isinstance(event, StepEvent) and event.visit == number:
        if failure := getattr(event, "failure", None):
            return "failed", str(failure)
        if isinstance(event, AttemptDeferred):
            return "deferred", f"Waiting for room in {event.gate}." if event.gate else ""
        if isinstance(event, ItemCompleted) or (
            isinstance(event, StepCompleted | StepUndone) and not span.is_item
        ):
            return "completed", ""
    return "interrupted", ""
