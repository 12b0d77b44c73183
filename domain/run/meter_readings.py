"""What a run takes from the meters, and how they would read if this batch were committed."""

from collections.abc import Callable

from ..budgets import meters
from ..budgets.meters import Amounts, Reading
from .aggregate import Run

_NOTHING = Amounts()


def shares(run: Run) -> dict[str, Amounts]:
    """The run's part in each meter. A commit adds the difference between two of these."""
    progress = run.progress
    budget, taken = progress.budget, {}
    origin, usage = progress.origin, (budget.cost_units, budget.started_workflows)
    for head in origin.trees:
        cost, started = origin.lineage.tree_usage(*usage) if head == run.id else own_usage(run)
        taken[meters.meter(meters.TREE_WORKFLOWS, head)] = Amounts(started)
        taken[meters.meter(meters.TREE_COST, head)] = Amounts(cost, budget.reserved, budget.held)
    for name in origin.shared_budgets:
        cost = own_usage(run)[0] - progress.unmetered.get(name, 0)
        taken[meters.meter(meters.SHARED, name)] = Amounts(cost, budget.reserved, budget.held)
    for step_run in progress.step_runs.running():
        if not (step_run.running and any(call.is_grouped for call in step_run.step.calls())):
            continue
        for index in step_run.running:
            for gate in step_run.call(index).gates():
                if not gate.meter.startswith(meters.RATE):
                    taken[gate.meter] = taken.get(gate.meter, _NOTHING).plus(
                        Amounts(0, gate.amount)
                    )
    return taken


def own_usage(run: Run) -> tuple[int, int]:
    """Its cost and its children, less what a fork's original has paid for."""
    budget, lineage = run.progress.budget, run.progress.origin.lineage
    if run.version <= lineage.version:
        return 0, 0
    return (
        budget.cost_units - lineage.cost_units,
        budget.started_workflows - lineage.started_workflows,
    )


def difference(before: dict[str, Amounts], after: dict[str, Amounts]) -> dict[str, Amounts]:
    changes = {
        name: after.get(name, _NOTHING).minus(before.get(name, _NOTHING)) for name in before | after
    }
    return {name: change for name, change in changes.items() if change != _NOTHING}


class MeterReadings:
    """Readings for one batch. Each meter is read once, and follows the decisions made since."""

    def __init__(self, read: Callable[[str], Reading]) -> None:
        self._read = read
        self._readings: dict[str, Reading] = {}
        self._counted: dict[str, dict[str, Amounts]] = {}

    def include(self, run: Run) -> None:
        """Call this before deciding for a run, while the meters still agree with it."""
        if run.is_metered and run.id not in self._counted:
            self._counted[run.id] = shares(run)

    def follow(self, run: Run) -> None:
        if not run.is_metered:
            return
        now = shares(run)
        for name, change in difference(self._counted.get(run.id, {}), now).items():
            self.add(name, change)
        self._counted[run.id] = now

    def add(self, name: str, change: Amounts) -> None:
        reading = self[name]
        reading.amounts = reading.amounts.plus(change)

    def __getitem__(self, name: str) -> Reading:
        if name not in self._readings:
            self._readings[name] = reading = self._read(name)
            if reading.ceiling is None and self._is_missing(name):
                reading.ceiling = meters.MISSING
        return self._readings[name]

    def _is_missing(self, name: str) -> bool:
        """An imported run can name a budget that is not here. That allows nothing."""
        witnesses = meters.witnesses(name)
        return bool(witnesses) and not any(self[witness].ceiling for witness in witnesses)
