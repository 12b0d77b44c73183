"""What a run did and when, found by watching it as its events are folded."""

from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from .....domain.definitions.steps import AnyStep
from .....domain.definitions.steps.handlers import Parallel, Then, Undo
from .....domain.events.base import StepEvent
from .....domain.events.copies import Forked
from .....domain.events.lifecycle import Failed
from .....domain.events.steps import StepCompleted, StepUndone
from .....domain.events.tasks import AttemptDeferred, ItemCompleted
from .....domain.run.aggregate import Run, RunEvent
from .....domain.run.step_run import StepRun, Task
from .....domain.status import Status

LEFT_BEHIND = "left_behind"
"""The outcome of an attempt that was open where a fork began. Only the original made it."""


class Ending(NamedTuple):
    version: int
    at: datetime
    outcome: str
    note: str = ""


@dataclass(slots=True)
class Entry:
    """One pass through a step."""

    number: int
    version: int
    began_at: datetime
    step: AnyStep
    size: int
    ending: Ending | None = None
    undoing: Ending | None = None

    @property
    def label(self) -> str:
        return f"undo {self.step.name}" if isinstance(self.step, Undo) else self.step.name

    def outcome(self, version: int) -> str:
        """As of this event."""
        endings = (each for each in (self.undoing, self.ending) if each and each.version <= version)
        return next((ending.outcome for ending in endings), "open")


@dataclass(slots=True)
class Span:
    """One attempt of a handler, or one wait."""

    number: int
    """Of its entry."""
    label: str
    version: int
    began_at: datetime
    attempt: int = 0
    """0 for a wait."""
    worker: str | None = None
    is_item: bool = False
    """An item or a branch ends by an event of its own, unless its step no longer needs it."""
    ending: Ending | None = None

    @property
    def is_left_behind(self) -> bool:
        return self.ending is not None and self.ending.outcome == LEFT_BEHIND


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
            entry = Entry(number, event.version, event.timestamp, step_run.step, step_run.size)
            self.entries.append(entry)
        # Code can have thousands of steps open, and few events concern them all.
        standing = progress.interruptions, progress.revivals, progress.phase is Status.RUNNING
        if standing != self._standing or run.has_ended:
            self._standing, touched = standing, {*self._open, *progress.step_runs}
        for number in sorted(touched):
            still_open = None if run.has_ended else progress.step_runs.get(number)
            self._compare(number, still_open, event)
            if still_open:
                self.entries[number - 1].ending = None  # A retry opens it again.
            else:
                self._end(self.entries[number - 1], event, run)

    def _end(self, entry: Entry, event: RunEvent, run: Run) -> None:
        if entry.ending:
            return
        failure, is_own = run.progress.failure, getattr(event, "visit", None) == entry.number
        if is_own:
            failure = getattr(event, "failure", None)
        elif failure and (failure.step != entry.step.name or failure.kind == "cancelled"):
            failure = None
        is_done = is_own and isinstance(event, StepCompleted | StepUndone)
        outcome = "failed" if failure else "completed" if is_done else "interrupted"
        entry.ending = Ending(event.version, event.timestamp, outcome, str(failure or ""))
        if is_done and isinstance(entry.step, Undo):
            undoing = entry.ending._replace(outcome="undo_failed" if failure else "undone")
            self.entries[entry.step.original_visit - 1].undoing = undoing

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
        return Span(step_run.number, label, event.version, event.timestamp)
    is_item = not isinstance(step, Then)
    if isinstance(step, Undo):
        label = f"undo {label}"
    elif isinstance(step, Parallel):
        label = step.branches[index].handler
    elif is_item:
        label = f"{label}[{index}]"
    attempt = task.failures + 1, task.worker, is_item
    return Span(step_run.number, label, event.version, event.timestamp, *attempt)


def _outcome(span: Span, number: int, event: RunEvent) -> tuple[str, str]:
    if isinstance(event, Forked) and span.attempt:
        return LEFT_BEHIND, ""
    if isinstance(event, StepEvent) and event.visit == number:
        if failure := getattr(event, "failure", None):
            return "failed", str(failure)
        if isinstance(event, AttemptDeferred):
            return "deferred", f"Waiting for room in {event.gate}." if event.gate else ""
        if isinstance(event, ItemCompleted) or (
            isinstance(event, StepCompleted | StepUndone) and not span.is_item
        ):
            return "completed", ""
    if isinstance(event, Failed) and not span.attempt and event.failure.step == span.label:
        return "failed", str(event.failure)
    return "interrupted", ""
