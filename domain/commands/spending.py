"""Holds: a handler sets an amount aside before it spends, and settles the true figure after."""

from collections.abc import Iterator
from typing import NamedTuple

from ..budgets import meters
from ..budgets.ledger import Spent
from ..budgets.meters import Amounts, Gate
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
    """The hold fits what has been spent, but not beside other work in flight."""

    gate: Gate
    """Where the step waits if its attempt steps back."""
    allowed: int
    amounts: Amounts
    amount: int
    own: int
    """How much of what is in flight is this attempt's."""

    @property
    def is_only_by_holds(self) -> bool:
        """Declared costs, unlike holds, are most likely going to be charged as they stand."""
        return self.amounts.spent + self.amounts.reserved + self.amount <= self.allowed

    def refused(self, readings: MeterReadings) -> Refused:
        kind, owner = meters.kind_and_owner(self.gate.meter)
        needed = sum(self.amounts) + self.amount
        error = BudgetExceededError(kind, self.allowed, needed, owner or None)
        return Refused(error, self.gate if readings[self.gate.meter].frees_at else None)


def place(
    run: Run,
    ticket: Ticket,
    step_run: StepRun,
    amount: int,
    labels: dict[str, str],
    readings: MeterReadings,
) -> int | Refused | KeptOut:
    """The number of the new hold, or why there is none."""
    if isinstance(step_run.step, Undo):
        run.record_at(step_run, CompensationHeld, index=ticket.task, up_to=amount, labels=labels)
        return run.version
    if obstacles := list(_obstacles(run, ticket, step_run, amount, readings)):
        return min(obstacles, key=_severity)
    run.record_at(step_run, HoldPlaced, index=ticket.task, cost_units=amount, labels=labels)
    return run.version


def _obstacles(
    run: Run, ticket: Ticket, step_run: StepRun, amount: int, readings: MeterReadings
) -> Iterator[Refused | KeptOut]:
    progress, budget = run.progress, run.progress.budget
    own_holds, declared = _own_holds(run, ticket), step_run.cost_due(ticket.task)

    def kept_out(name: str, allowed: int, amounts: Amounts) -> KeptOut:
        gate = Gate(name, declared + own_holds + amount, is_tentative=True)
        return KeptOut(gate, allowed, amounts, amount, declared + own_holds)

    try:
        budget.require("max_cost_units", budget.cost_units + budget.reserved + own_holds + amount)
    except BudgetExceededError as error:
        yield Refused(error)
    if not budget.has_room(amount):
        amounts = Amounts(budget.cost_units, budget.reserved, budget.held)
        yield kept_out(meters.OWN_COST, budget.limits["max_cost_units"], amounts)
    readings.follow(run)
    for name in progress.origin.cost_meters():
        reading, gate = readings[name], Gate(name, declared + own_holds + amount)
        if refusal := gate.refusal(reading):
            yield Refused(refusal, gate if reading.frees_at else None)
        elif amount and not Gate(name, amount).room(reading):
            yield kept_out(name, reading.ceiling or 0, reading.amounts)


def _own_holds(run: Run, ticket: Ticket) -> int:
    return sum(hold.amount for hold in run.progress.holds.values() if hold.token == ticket.token)


def _severity(obstacle: Refused | KeptOut) -> int:
    if isinstance(obstacle, Refused):
        return 1 if obstacle.gate else 0
    return 3 if obstacle.is_only_by_holds else 2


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
    for name in run.progress.origin.cost_meters():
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
