"""Holds: a handler sets an amount aside before it spends, and settles the true figure after."""

from typing import NamedTuple

from ..budgets import lines, meters
from ..budgets.ledger import Spent
from ..budgets.meters import Amounts, Gate, Reading
from ..definitions.steps.handlers import Undo
from ..errors import BudgetExceededError
from ..events.tasks import (
    ChargeCorrected,
    CompensationHeld,
    CompensationSettled,
    HoldOverrun,
    HoldPlaced,
    HoldSettled,
)
from ..run import places
from ..run.aggregate import Run
from ..run.meter_readings import MeterReadings
from ..run.step_run import StepRun
from ..status import Status
from . import attempts, progression
from .attempts import Ticket


class Refused(NamedTuple):
    error: BudgetExceededError
    gate: Gate | None = None
    """Set if the budget has a period: where the step waits if it lets the error escape."""


class KeptOut(NamedTuple):
    """The hold fits what has been spent, but not beside work in flight and earlier holds."""

    gate: Gate
    """Where the step waits if its attempt steps back."""
    allowed: int
    amounts: Amounts
    amount: int
    own_holds: int
    kept_free: dict[str, int]
    """For each budget in whose line it is to stand: what new steps must leave."""

    def gate_behind(self, other: lines.Place | None) -> Gate:
        """Where the step waits until its declared cost would leave room for the other hold."""
        if other is None:
            return self.gate
        needed = self.gate.amount - self.own_holds - self.amount + other.amount
        own = self.gate.amount if self.gate.meter == other.waits_for else 0
        return Gate(other.waits_for, max(needed, own), is_tentative=True)

    def with_own_holds(self) -> "KeptOut":
        """What the handler needs if it is to be called again from the start."""
        return self._replace(amount=self.own_holds + self.amount, own_holds=0)

    @property
    def is_only_by_holds(self) -> bool:
        """Declared costs, unlike holds, are most likely going to be charged as they stand."""
        return self.amounts.spent + self.amounts.reserved + self.amount <= self.allowed

    def refused(self, readings: MeterReadings) -> Refused:
        kind, owner = meters.kind_and_owner(self.gate.meter)
        needed = sum(self.amounts) + self.amount
        error = BudgetExceededError(kind, self.allowed, needed, owner or None)
        has_period = self.gate.meter != meters.OWN_COST and readings[self.gate.meter].frees_at
        return Refused(error, self.gate if has_period else None)


def place(run: Run, ticket: Ticket, step_run: StepRun, amount: int, labels: dict[str, str]) -> int:
    """The number of the new hold, which must have met no `obstacle`."""
    if isinstance(step_run.step, Undo):
        run.record_at(step_run, CompensationHeld, index=ticket.task, up_to=amount, labels=labels)
    else:
        run.record_at(step_run, HoldPlaced, index=ticket.task, cost_units=amount, labels=labels)
    return run.version


def obstacle(
    run: Run, ticket: Ticket, amount: int, readings: MeterReadings, asked_at: float = lines.BACK
) -> Refused | KeptOut | None:
    """A hold takes its turn in the smallest budget first, and keeps its place while it goes on.

    So one that waits for a user's own budget is in nobody's way in the larger one that all share.
    """
    step_run = run.progress.step_runs[ticket.visit]
    if isinstance(step_run.step, Undo):
        return None
    own_holds = _own_holds(run, ticket)
    needed = step_run.cost_due(ticket.task) + own_holds + amount
    readings.follow(run)
    shared = [(name, readings[name]) for name in run.cost_meters]
    refused = _refusal(run, own_holds + amount, needed, shared)
    if refused or not amount:
        return refused
    kept_free = {}
    shared.sort(key=lambda budget: budget[1].ceiling or 0)
    for name, reading in [(meters.OWN_COST, places.own_reading(run)), *shared]:
        if reading.ceiling is None:
            continue
        room, amounts = reading.room, reading.amounts
        kept_free[name] = lines.kept_free(own_holds + amount, room.at_best - amounts.reserved)
        if not reading.line.admits(amount, room, asked_at, run.id):
            gate = Gate(name, needed, is_tentative=True)
            return KeptOut(gate, reading.ceiling, amounts, amount, own_holds, kept_free)
    return None


def _refusal(
    run: Run, holds: int, needed: int, shared: list[tuple[str, Reading]]
) -> Refused | None:
    """A budget that refuses for good comes before one whose next period may have room."""
    budget, refusals = run.progress.budget, []
    try:
        budget.require("max_cost_units", budget.cost_units + budget.reserved + holds)
    except BudgetExceededError as error:
        return Refused(error)
    for name, reading in shared:
        if refusal := (gate := Gate(name, needed)).refusal(reading):
            refusals.append(Refused(refusal, gate if reading.frees_at else None))
    return min(refusals, key=lambda refused: refused.gate is not None, default=None)


def _own_holds(run: Run, ticket: Ticket) -> int:
    return sum(hold.amount for hold in run.progress.holds.values() if hold.token == ticket.token)


def settle(
    run: Run, ticket: Ticket, step: str, hold: int, held: int, spent: Spent, readings: MeterReadings
) -> None:
    """Record what was really spent. More than was held may break a budget, and so the run."""
    progress, budget = run.progress, run.progress.budget
    step_run, is_counted = (
        attempts.open_step_run(run, ticket),
        hold not in progress.compensation_holds,
    )
    excess = spent.cost_units - held - progress.corrections.get(hold, 0)
    if step_run:
        _record_settlement(run, step_run, ticket.task, hold, spent)
    elif excess > 0 and not spent.estimated:
        _record_overrun(run, step, hold, excess, spent)
    else:
        return
    if not is_counted or not (step_run or progress.phase is Status.RUNNING):
        return
    try:
        # An earlier overrun may have fitted only because this hold was still open.
        # A correction, though, stops no run.
        corrected = 0 if excess > 0 else max(sum(progress.corrections.values()), 0)
        budget.require("max_cost_units", budget.cost_units + budget.reserved - corrected)
        if excess > 0:
            declared = step_run.cost_due(ticket.task) if step_run else 0
            _require_meters(run, declared + _own_holds(run, ticket), readings)
    except BudgetExceededError as error:
        progression.exceed(run, step, error)


def _record_settlement(run: Run, step_run: StepRun, index: int, hold: int, spent: Spent) -> None:
    told = {"hold": hold, "quantities": spent.quantities, "estimated": spent.estimated}
    if hold in run.progress.compensation_holds:
        run.record_at(step_run, CompensationSettled, index=index, spent=spent.cost_units, **told)
    else:
        run.record_at(step_run, HoldSettled, index=index, cost_units=spent.cost_units, **told)


def _record_overrun(run: Run, step: str, hold: int, excess: int, spent: Spent) -> None:
    told = {"step": step, "hold": hold, "labels": spent.labels, "quantities": spent.quantities}
    if hold in run.progress.compensation_holds:
        run.record(ChargeCorrected, difference=excess, is_compensation=True, **told)
    else:
        run.record(HoldOverrun, cost_units=excess, **told)


def _require_meters(run: Run, amount: int, readings: MeterReadings) -> None:
    readings.follow(run)
    for name in run.cost_meters:
        if refusal := Gate(name, amount).refusal(readings[name]):
            raise refusal


def let_escape(run: Run, ticket: Ticket, refused: Refused) -> None:
    """The handler did not catch a refusal."""
    step_run = attempts.open_step_run(run, ticket)
    if step_run is None or refused.gate:
        attempts.defer(run, ticket, 0, refused.gate)
    else:
        # A child's own limit says nothing of its parent's, which may start another just like it.
        token = ticket.token if refused.error.owner else 0
        progression.exceed(run, step_run.step.name, refused.error, refused_token=token)
        attempts.drain(run, ticket)
