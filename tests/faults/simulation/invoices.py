"""Holds are corrected to what their handlers really spent, and the books are held against that."""

from collections import Counter
from contextlib import suppress
from datetime import timedelta

from reins import RunStateError

from .scheduler import Breach

BALANCED = "the books balance"
CORRECTED = "a correction sets a hold's true figure, once, and leaves a closed period alone"

_SURCHARGE = 2


def correct_a_hold(world, app):
    """It may be open still, or be settled while this is under way."""
    if holds := _holds(world):
        with suppress(RunStateError):
            _correct(world, app, world.chance.choice(holds))


def correct_at_leisure(world):
    """Nothing else moves now, so what each budget does about it can be told exactly."""
    app, holds = world.app, _holds(world)
    runs = world.observer.runs
    shared = [each for each in holds if runs[each.originator_id].progress.origin.shared_budgets]
    for placed in shared[:6] + world.chance.sample(holds, min(len(holds), 1)):
        run_id = placed.originator_id
        charge = next(each for each in app.charges(run_id=run_id) if each.id == _id(placed))
        cost, before = _cost(world, run_id), [*map(app.shared_budget, charge.shared_budgets)]
        _correct(world, app, placed)
        difference = _cost(world, run_id) - cost
        for budget in before:
            now = app.shared_budget(budget.name)
            is_open = not budget.per or charge.at >= budget.period_ends_at - timedelta(days=1)
            if now.period_ends_at == budget.period_ends_at:
                _require(now.cost_units == budget.cost_units + difference * is_open, CORRECTED, now)


def check(world):
    app, by_run, by_hold, by_budget = world.app, Counter(), Counter(), Counter()
    charges = list(app.charges())
    for charge in charges:
        by_hold[charge.corrects or charge.id] += charge.cost_units
        if charge.kind != "compensation":
            by_run[charge.run_id] += charge.cost_units
            by_budget.update(dict.fromkeys(charge.shared_budgets, charge.cost_units))
    for run_id in world.observer.runs:
        _require(by_run[run_id] == _cost(world, run_id), BALANCED, f"{run_id} has {by_run[run_id]}")
    for budget in app.list_shared_budgets():
        _require(budget.per or by_budget[budget.name] == budget.cost_units, BALANCED, budget)
    summed = sum(row.cost_units for row in app.usage())
    _require(summed == by_hold.total(), BALANCED, f"usage is {summed}, not {by_hold.total()}")
    for placed in _holds(world):
        spend = _spend(world, placed)
        if spend.is_corrected and not spend.has_overrun:
            _require(by_hold[_id(placed)] == spend.invoiced, CORRECTED, (placed, spend))


def _correct(world, app, placed):
    spend = _spend(world, placed)
    if spend.invoiced is None:
        surcharge = world.chance.choice((0, 0, _SURCHARGE))
        world.ledger.overruns[placed.originator_id] += surcharge
        spend.invoiced = spend.amount + surcharge
    for _ in range(world.chance.randint(1, 2)):
        app.correct_charge(_id(placed), spend.invoiced)
    spend.is_corrected = True
    world.observer.see_commit()


def _holds(world):
    """But for those that the engine took back, which no handler may have had."""
    found = {}
    for run_id, events in world.observer.histories.items():
        for event in events:
            if event.type == "HoldPlaced":
                found[run_id, event.version] = event
            elif event.type == "ChargeCorrected" and not event.was_granted:
                placed = found.pop((run_id, event.hold), None)
                _require(not (placed and _spend(world, placed).is_granted), CORRECTED, event)
    return [*found.values()]


def _id(placed):
    return f"{placed.originator_id}:{placed.version}"


def _spend(world, placed):
    return world.ledger.spends[int(placed.labels["spend"])]


def _cost(world, run_id):
    return world.observer.runs[run_id].progress.budget.cost_units


def _require(holds, invariant, evidence):
    if not holds:
        raise Breach(invariant, evidence)
