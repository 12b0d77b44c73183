"""Everything that is folded from a run's events. Only events change it."""

from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import NamedTuple

from . import meters
from .budget import Budget
from .failure import Failure
from .lineage import NO_LINEAGE, Lineage
from .routing import Routing
from .state import State
from .status import Status
from .steps import AnyStep
from .steps.handlers import Then, Undo
from .visit import Task, Visit


class Signal(NamedTuple):
    version: int
    received_at: datetime
    payload: bytes


class OpenHold(NamedTuple):
    token: int
    amount: int


@dataclass(frozen=True, slots=True)
class Origin:
    """What a run is given at its dispatch, and keeps."""

    routing: Routing = field(default_factory=Routing)
    idempotency_key: str | None = None
    tags: dict[str, str] = field(default_factory=dict)
    parent_id: str | None = None
    trees: tuple[str, ...] = ()
    """The runs, among this one and its ancestors, that limit their whole tree."""
    default_limits: dict[str, int] = field(default_factory=dict)
    lineage: Lineage = NO_LINEAGE
    trace_context: dict[str, str] | None = None

    def cost_meters(self) -> list[str]:
        names = [meters.meter(meters.TREE_COST, head) for head in self.trees]
        if self.routing.charge_to:
            names.append(meters.meter(meters.SHARED, self.routing.charge_to))
        return names


@dataclass(slots=True)
class Progress:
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

    visits: dict[int, Visit] = field(default_factory=dict)
    """The open visits: one at most in a list of steps, any number in code."""
    visit_count: int = 0
    repeats: dict[str, int] = field(default_factory=dict)
    signals: dict[str, list[Signal]] = field(default_factory=dict)
    signal_keys: set[str] = field(default_factory=set)
    holds: dict[int, OpenHold] = field(default_factory=dict)

    to_undo: list[Undo] = field(default_factory=list)
    was_compensated: bool = False
    compensating_since: datetime | None = None
    draining: dict[int, str] = field(default_factory=dict)
    """The workers, by token, of cancelled attempts that must return before they are undone."""
    interruptions: int = 0
    """How many attempts were closed while their handlers were still running."""

    unread_since: int = 0
    """In code: the version of the oldest event that the function has yet to be given."""
    failed_visits: dict[int, Visit] = field(default_factory=dict)
    """In code, by their failures' versions: those since the function last asked for anything."""
    unfit_workers: tuple[str, ...] = ()
    mismatch: str | None = None

    def open(self, step: AnyStep, source: State, now: datetime) -> None:
        self.visit_count += 1
        visit = self.visits[self.visit_count] = Visit(self.visit_count, step, source, now)
        step.enter(visit)

    def begin(self, visit: Visit) -> None:
        if not visit.has_begun:
            visit.has_begun = True
            self.budget.underway += 1

    def start_attempt(
        self, number: int, index: int, worker: str, token: int, now: datetime
    ) -> None:
        visit = self.visits[number]
        step = visit.step
        if not visit.has_begun and type(step) is Then and step.compensate:
            undo = Undo(kind="undo", name=step.name, call=step.compensate, original_visit=number)
            self.to_undo.append(undo)
        self.begin(visit)
        visit.start(index, now, worker, token)
        self.budget.reserved += visit.call(index).cost_units

    def close(self, number: int, now: datetime) -> Visit:
        visit = self.visits.pop(number)
        self.interrupt(visit, now)
        self.budget.underway -= visit.has_begun
        return visit

    def end_attempt(self, visit: Visit, index: int) -> Task:
        """Give back what was reserved. A hold that was never settled is charged in full."""
        task = visit.running.pop(index)
        self.budget.reserved -= visit.call(index).cost_units
        for number, hold in tuple(self.holds.items()):
            if hold.token == task.token:
                self.settle(number, hold.amount)
        return task

    def interrupt(self, visit: Visit, now: datetime) -> None:
        """Close the open attempts without counting them, so that a revived run tries again."""
        for index in tuple(visit.running):
            task = self.end_attempt(visit, index)
            visit.put_back(index, task.put_off(now))
            self.interruptions += 1

    def settle(self, number: int, amount: int) -> None:
        self.budget.held -= self.holds.pop(number).amount
        self.budget.cost_units += amount

    def end(self, phase: Status, failure: Failure | None, now: datetime) -> None:
        self.phase, self.failure, self.is_paused = phase, failure, False
        self.ended_at = now
        self.draining.clear()
        for visit in self.visits.values():
            self.interrupt(visit, now)

    def copy(self) -> "Progress":
        """An independent copy, far cheaper than a deep one: what is immutable is shared."""
        return replace(
            self,
            budget=replace(self.budget),
            visits={number: visit.copy() for number, visit in self.visits.items()},
            repeats=self.repeats.copy(),
            signals={name: buffered.copy() for name, buffered in self.signals.items()},
            signal_keys=self.signal_keys.copy(),
            holds=self.holds.copy(),
            to_undo=self.to_undo.copy(),
            draining=self.draining.copy(),
            failed_visits=self.failed_visits.copy(),
        )
