"""Everything that is folded from a run's events. Only events change it."""

from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Annotated, Literal, NamedTuple

from pydantic import Field

from ..budgets.budget import Budget
from ..definitions.steps import AnyStep
from ..definitions.steps.handlers import Then, Undo
from ..definitions.steps.view import Signal
from ..failure import Failure
from ..status import Status
from ..values.state import State
from .origin import Origin
from .session_tie import SessionTie
from .signal_buffer import NO_KEYS, SignalKeys, UnreadSignals
from .step_run import StepRun, Task
from .step_runs import StepRuns

AsyncioVersion = Literal["3.11", "3.12"]
"""The Pythons in which `asyncio.wait_for` took a new form."""


class OpenHold(NamedTuple):
    token: int
    amount: int


class WaitingHold(NamedTuple):
    """See `HoldQueued`."""

    visit: int
    task: int
    token: int
    amount: int
    asked_at: float
    waits_for: str
    kept_free: dict[str, int]
    has_spent: bool = False
    is_uncalled: bool = False


@dataclass(slots=True)
class Progress:
    """Snapshots store this, under the aliases where it has them."""

    origin: Origin
    state: State
    budget: Budget
    deadline_at: datetime | None = None

    phase: Status = Status.RUNNING
    """Running, compensating, or how the run ended. Pauses and waits are not phases."""
    is_paused: bool = False
    is_imported: bool = False
    """From its import until it is resumed. Its children may not have arrived yet."""
    failure: Failure | None = None
    ended_at: datetime | None = None
    revivals: int = 0
    restarted_at: datetime | None = field(default=None, compare=False)
    """Nothing is dated before the run was last revived. Snapshots of release 0.1 lack this."""
    as_of: datetime | None = None
    """When its latest step ended, or the run itself did, if that was recorded late."""

    step_runs: Annotated[StepRuns, Field(alias="visits")] = field(default_factory=StepRuns)
    """The open ones: one at most in a list of steps, any number in code."""
    step_run_count: Annotated[int, Field(alias="visit_count")] = 0
    repeats: dict[str, int] = field(default_factory=dict)
    signals: UnreadSignals = field(default_factory=UnreadSignals)
    signal_keys: SignalKeys = NO_KEYS
    holds: dict[int, OpenHold] = field(default_factory=dict)
    waiting_holds: dict[int, WaitingHold] = field(default_factory=dict)
    compensation_holds: set[int] = field(default_factory=set)
    corrections: dict[int, int] = field(default_factory=dict)
    """By hold: what has been added to its charge since, to put it right."""
    corrected_since_stop: int = 0
    """How much of that came after the figures in its failure."""
    unmetered: dict[str, int] = field(default_factory=dict)
    """By shared budget: the corrections that came after their holds' periods had ended."""

    to_undo: list[Undo] = field(default_factory=list)
    was_compensated: bool = False
    compensating_since: datetime | None = None
    draining: dict[int, str] = field(default_factory=dict)
    """The workers, by token, of cancelled attempts that must return before they are undone."""
    interruptions: int = 0
    """How many attempts were closed while their handlers were still running."""
    discarded: Annotated[list[tuple[int, int, int]], Field(exclude=True)] = field(
        default_factory=list, compare=False
    )
    """Visit, task and token of the attempts that closed without success since the last save."""

    unread_since: int = 0
    """In code: the version of the oldest event that the function has yet to be given."""
    failed_step_runs: Annotated[dict[int, StepRun], Field(alias="failed_visits")] = field(
        default_factory=dict
    )
    """In code, by their failures' versions: those since the function last asked for anything."""
    last_timeout: int = 0
    """In code: the version of the latest event in which one of asyncio's timeouts ran out."""
    asyncio_version: AsyncioVersion | None = None
    unfit_workers: tuple[str, ...] = ()
    mismatch: str | None = None
    started_over_at: int = 0
    """In code: the version of the event from which the function is replayed, if not the first."""

    session: SessionTie | None = None
    starts_at: datetime | None = None
    """Set until the run's `start_at` has come. No step is open, and its function is not called."""

    def open(self, step: AnyStep, source: State, now: datetime) -> None:
        self.step_run_count += 1
        self.enter(self.step_run_count, step, source, now)

    def enter(self, number: int, step: AnyStep, source: State, now: datetime) -> None:
        self.step_runs[number] = StepRun(number=number, step=step, input=source, entered_at=now)
        step.enter(self.step_runs[number])

    def timers_set_after(self, at: datetime) -> list[StepRun]:
        """Those that count as running at that time, though no worker had opened them yet."""
        return [
            each
            for each in self.step_runs.backdated()
            if each.backdated_on and each.backdated_on > at
        ]

    def add_signal(self, name: str, signal: Signal) -> None:
        self.signals.add(name, signal)
        self.step_runs.note_signal(name)

    def take_signal(self, name: str) -> Signal:
        self.step_runs.note_signal(name)
        return self.signals.take(name)

    def begin(self, step_run: StepRun) -> None:
        if not step_run.has_begun:
            step_run.has_begun = True
            self.budget.underway += 1

    def start_attempt(
        self, number: int, index: int, worker: str, token: int, now: datetime
    ) -> None:
        step_run = self.step_runs[number]
        step = step_run.step
        if not step_run.has_begun and type(step) is Then and step.compensate:
            undo = Undo(kind="undo", name=step.name, call=step.compensate, original_visit=number)
            self.to_undo.append(undo)
        self.begin(step_run)
        step_run.start(index, now, worker, token)
        self.budget.reserved += step_run.cost_due(index)

    def close(self, number: int, now: datetime) -> StepRun:
        step_run = self.step_runs.pop(number)
        if step_run.running:
            self.interrupt(step_run, now)
        self.budget.underway -= step_run.has_begun
        return step_run

    def end_attempt(self, step_run: StepRun, index: int, *, has_succeeded: bool = False) -> Task:
        """Give back what was reserved. A hold that was never settled is charged in full."""
        task = step_run.running.pop(index)
        if not has_succeeded:
            self.discarded.append((step_run.number, index, task.token))
        self.budget.reserved -= step_run.cost_due(index)
        for number, hold in tuple(self.holds.items()):
            if hold.token == task.token:
                self.settle(number, hold.amount)
        if waiting := self.waiting_holds:
            for number in [number for number, each in waiting.items() if each.token == task.token]:
                del waiting[number]
        return task

    def interrupt(self, step_run: StepRun, now: datetime) -> None:
        """Close the open attempts without counting them, so that a revived run tries again."""
        for index in tuple(step_run.running):
            task = self.end_attempt(step_run, index)
            step_run.put_back(index, task.put_off(now))
            self.interruptions += 1

    def settle(self, number: int, amount: int) -> None:
        self.budget.held -= self.holds.pop(number).amount
        self.budget.cost_units += amount

    def inheritance(self) -> tuple[int, int]:
        """A fork starts from this cost and these children. It pays anew for unfinished tasks."""
        prepaid = sum(
            step_run.call(index).cost_units
            for step_run in self.step_runs.values()
            for index in step_run.paid | step_run.paid_failures
        )
        return self.budget.cost_units - prepaid, self.budget.started_workflows

    def end(
        self, phase: Status, failure: Failure | None, now: datetime, as_of: datetime | None = None
    ) -> None:
        self.phase, self.failure, self.is_paused = phase, failure, False
        self.ended_at, self.as_of = now, as_of
        self.draining.clear()
        for step_run in self.step_runs.values():
            self.interrupt(step_run, now)

    def copy(self) -> "Progress":
        """An independent copy, far cheaper than a deep one: what is immutable is shared."""
        return replace(
            self,
            budget=replace(self.budget),
            step_runs=self.step_runs.copy(),
            repeats=self.repeats.copy(),
            signals=self.signals.copy(),
            holds=self.holds.copy(),
            waiting_holds=self.waiting_holds.copy(),
            compensation_holds=self.compensation_holds.copy(),
            corrections=self.corrections.copy(),
            unmetered=self.unmetered.copy(),
            to_undo=self.to_undo.copy(),
            draining=self.draining.copy(),
            discarded=self.discarded.copy(),
            failed_step_runs=self.failed_step_runs.copy(),
        )
