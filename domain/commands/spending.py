"""Holds: a handler sets an amount aside before it spends, and settles the true figure after."""

from collections.abc import Iterator
from typing import NamedTuple

from ..errors import BudgetExceededError
from ..events.tasks import HoldPlaced, HoldSettled
from ..gauges import Gauges
from ..meters import Gate
from ..run import Run
from ..steps.handlers import Undo
from ..visit import Visit
from . import attempts, progression
from .attempts import Ticket


class Refused(NamedTuple):
    error: BudgetExceededError
    gate: Gate | None = None
    """Set if the budget has a period: where the step waits if it lets the error escape."""


class KeptOut(NamedTuple):
    """The hold fits what has been spent, but not beside other work in flight."""

    gate: Gate | None
    can_wait: bool
    """False if that work might in turn be waiting for what this attempt has set aside."""


def place(
    run: Run, ticket: Ticket, visit: Visit, amount: int, gauges: Gauges
) -> int | Refused | KeptOut:
    """The number of the new hold, or why there is none."""
    if not isinstance(visit.step, Undo):
        obstacles = list(_obstacles(run, ticket, visit, amount, gauges))
        if obstacles:
            return min(obstacles, key=_severity)
    run.record(
        HoldPlaced, step=visit.step.name, visit=visit.number, index=ticket.task, cost_units=amount
    )
    return run.version


def _obstacles(
    run: Run, ticket: Ticket, visit: Visit, amount: int, gauges: Gauges
) -> Iterator[Refused | KeptOut]:
    progress, budget = run.progress, run.progress.budget
    own_holds = sum(hold.amount for hold in progress.holds.values() if hold.token == ticket.token)
    declared = visit.call(ticket.task).cost_units
    try:
        budget.require("max_cost_units", budget.cost_units + budget.reserved + own_holds + amount)
    except BudgetExceededError as error:
        yield Refused(error)
    if not budget.has_room(amount):
        yield KeptOut(None, can_wait=not own_holds)
    gauges.follow(run)
    for name in progress.origin.cost_meters():
        reading, gate = gauges[name], Gate(name, declared + own_holds + amount)
        if refusal := gate.refusal(reading):
            yield Refused(refusal, gate if reading.frees_at else None)
        elif not Gate(name, amount).room(reading):
            spent, reserved, _ = reading.amounts
            is_only_holds = spent + reserved + amount <= (reading.ceiling or 0)
            yield KeptOut(gate, can_wait=is_only_holds and not own_holds)


def _severity(obstacle: Refused | KeptOut) -> int:
    if isinstance(obstacle, Refused):
        return 1 if obstacle.gate else 0
    return 3 if obstacle.can_wait else 2


def settle(run: Run, ticket: Ticket, hold: int, amount: int, gauges: Gauges) -> None:
    """Record what was really spent. More than was held may break a budget, and so the run."""
    visit, progress = attempts.open_visit(run, ticket), run.progress
    if visit is None or hold not in progress.holds:
        return
    held = progress.holds[hold].amount
    name = visit.step.name
    run.record(
        HoldSettled, step=name, visit=visit.number, index=ticket.task, hold=hold, cost_units=amount
    )
    if amount <= held or isinstance(visit.step, Undo):
        return
    gauges.follow(run)
    try:
        progress.budget.require(
            "max_cost_units", progress.budget.cost_units + progress.budget.reserved
        )
        for meter in progress.origin.cost_meters():
            declared = Gate(meter, visit.call(ticket.task).cost_units)
            if refusal := declared.refusal(gauges[meter]):
                raise refusal
    except BudgetExceededError as error:
        progression.exceed(run, name, error)


def let_escape(run: Run, ticket: Ticket, refused: Refused) -> None:
    """The handler did not catch a refusal."""
    visit = attempts.open_visit(run, ticket)
    if visit is None or refused.gate:
        attempts.defer(run, ticket, 0, refused.gate)
    else:
        progression.exceed(run, visit.step.name, refused.error)
        attempts.drain(run, ticket)
