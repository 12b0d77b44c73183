"""Why a run's stream may be silent for long: what waits for a person, or for money."""

from collections.abc import Iterator
from typing import NamedTuple

from ..budgets import meters
from ..definitions.steps.signals import WaitForDecision
from .aggregate import Run

_BUDGETS = (meters.OWN_COST, meters.TREE_COST, meters.SHARED)


class Wait(NamedTuple):
    visit: int
    task: int
    step: str
    reason: str
    message: str
    shared_budget: str | None = None


def waits(run: Run) -> list[Wait]:
    """At most one for each open step, in the order of the steps."""
    return [] if run.has_ended else sorted({wait.visit: wait for wait in _all(run)}.values())


def _all(run: Run) -> Iterator[Wait]:
    step_runs = run.progress.step_runs
    for step_run in step_runs.awaiting_decisions():
        visit, step = step_run.number, step_run.step
        if isinstance(step, WaitForDecision) and not step_run.outputs:
            message = step.pending(step_run, run.progress).message
            yield Wait(visit, 0, step.name, "decision", message)
    for step_run in step_runs.held_back():
        visit, step = step_run.number, step_run.step
        for task, _ in step_run.next_tasks() if step_run.gates and not step_run.running else ():
            gate = step_run.gates.get(step_run.call(task).handler)
            if gate and gate.meter.startswith(_BUDGETS):
                yield _for_budget(visit, task, step.name, gate)
    for hold in reversed(run.progress.waiting_holds.values()):
        name = step_runs[hold.visit].step.name
        yield _for_budget(hold.visit, hold.task, name, meters.Gate(hold.waits_for, hold.amount))


def _for_budget(visit: int, task: int, step: str, gate: meters.Gate) -> Wait:
    kind, owner = meters.kind_and_owner(gate.meter)
    message = f"{step!r} is waiting for room in {gate}."
    return Wait(visit, task, step, "budget", message, owner if kind == meters.SHARED else None)
