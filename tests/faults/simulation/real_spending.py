"""The calls that handlers received are held against the limits. No recorded cost is consulted.

A step or an item owes its declared cost once, if any call of it did work. The manual lets one thing
go free: the steps that were open when a run stopped, unless a parent could repeat that run.
"""

import asyncio
from collections import Counter
from contextlib import suppress

from reins import StepFailedError

from .handlers import new_handler
from .scheduler import Breach
from .shared_budgets import NAMES, STACKS

BOUNDED = "the calls that handlers received fit every budget"

_ROUNDS = 5
_LENIENT_MODES = ({"mode": "best_effort"}, {"mode": "first_success"})
_STOPS = ("BudgetExceeded", "Failed", "Cancelled", "CompensationStarted")
_STEP_ENDINGS = ("StepCompleted", "StepFailed", "StepAbandoned")


def new_stubborn_workflow(world, name):
    """A loop that goes on from failures, and would make more calls than its budget allows."""
    chance, workflow = world.chance, world.code.workflow(name)
    shape = chance.choice(("fan-out", "impatience", "children"))
    limits = ("max_tree_cost_units", "charge_to", "max_cost_units")
    limit = chance.choice(limits[:2] if shape == "children" else limits)
    allowed = chance.choice(STACKS) if limit == "charge_to" else chance.randint(5, 8)
    workflow = getattr(workflow, limit)(allowed)
    handler = new_handler(world, f"{name}.0", role="item", failure_share=0.8)
    if shape == "impatience":
        return workflow.as_code(_impatient(handler))
    if shape == "fan-out":
        mode = chance.choice(_LENIENT_MODES)
        workflow = workflow.for_each("items", handler, "out", name="round", **mode)
    else:
        child = world.code.workflow(f"{name}.child").then(handler)
        workflow = workflow.start_workflows("items", child, name="round")
        workflow = workflow.wait_for_workflows(mode="best_effort")
    return workflow.repeat_until("round", "never", max_iterations=_ROUNDS)


def _impatient(handler):
    async def function(run, state):
        for _ in range(_ROUNDS):
            with suppress(StepFailedError, TimeoutError):
                await asyncio.wait_for(run.step(handler), 0.15)
        return {"told": []}

    return function


def check(world):
    owed, by_tree, shared = _owed(world), Counter(), Counter()
    for run in world.observer.runs.values():
        origin = run.progress.origin
        _require(owed[run.id], _limit(run, "max_cost_units"), run.id)
        by_tree.update(dict.fromkeys(origin.trees, owed[run.id]))
        shared.update(dict.fromkeys(origin.shared_budgets, owed[run.id]))
    for head, cost in by_tree.items():
        allowed = _limit(world.observer.runs[head], "max_tree_cost_units")
        _require(cost, allowed, f"the tree under {head}")
    for name in NAMES:
        if not world.app.shared_budget(name).per:
            _require(shared[name], world.observer.budgets.most_allowed(name), name)


def _owed(world):
    owed, declared = Counter(), {}
    for call in world.ledger.calls:
        owed[call.run_id] += call.spent
        if not (call.is_undoing or call.has_stepped_back or _is_let_off(world, call)):
            declared[call.run_id, call.key] = call.cost_units
    for (run_id, _), cost_units in declared.items():
        owed[run_id] += cost_units
    return owed


def _is_let_off(world, call):
    origin = world.observer.runs[call.run_id].progress.origin
    if origin.parent_id and (origin.trees or origin.routing.charge_to):
        return False
    visit = int(call.key.split(":")[1])
    for event in world.observer.histories[call.run_id][call.token :]:
        if event.type in _STOPS:
            return True
        if event.type in _STEP_ENDINGS and event.visit == visit:
            break
    return False


def _limit(run, name):
    return run.progress.budget.limits.get(name)


def _require(owed, allowed, subject):
    if allowed is not None and owed > allowed:
        raise Breach(BOUNDED, f"{subject} is allowed {allowed}, and its calls cost {owed}")
