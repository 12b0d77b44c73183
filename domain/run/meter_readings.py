"""What a run takes from the meters, and how they would read if this batch were committed."""

from collections.abc import Callable, Collection

from ..budgets import meters
from ..budgets.meters import Amounts, Reading
from .aggregate import Run

_NOTHING = Amounts()


def shares(run: Run) -> dict[str, Amounts]:
    """The run's part in each meter. A commit adds the difference between two of these."""
    moment = run.version, run.progress.budget.underway  # A first attempt can start with no event.
    if run.known_shares is None or run.known_shares[0] != moment:
        run.known_shares = moment, _shares(run)
    return run.known_shares[1]


def _shares(run: Run) -> dict[str, Amounts]:
    progress = run.progress
    budget, taken = progress.budget, {}
    origin, usage = progress.origin, (budget.cost_units, budget.started_workflows)
    for head in origin.trees:
        cost, started = origin.lineage.tree_usage(*usage) if head == run.id else own_usage(run)
        taken[meters.meter(meters.TREE_WORKFLOWS, head)] = Amounts(started)
        taken[meters.meter(meters.TREE_COST, head)] = Amounts(cost, budget.reserved, budget.held)
    if origin.routing.charge_to:
        share = Amounts(own_usage(run)[0], budget.reserved, budget.held)
        taken |= dict.fromkeys(run.cost_meters[len(origin.trees) :], share)
        for name, cost in progress.unmetered.items():
            taken[meters.meter(meters.SHARED, name)] = share.minus(Amounts(cost))
    for step_run in progress.step_runs.running_in_groups():
        if not (step_run.running and any(call.is_grouped for call in step_run.step.calls())):
            continue
        for index in step_run.running:
            for gate in step_run.call(index).gates(origin.routing.tenant):
                if not gate.meter.startswith((meters.RATE, meters.TENANT_RATE)):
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
    """The budgets of a stack mostly change alike, so that is worked out once."""
    changes: dict[str, Amounts] = {}
    last_was = last_now = change = _NOTHING
    if not before.keys() <= after.keys():
        after = dict.fromkeys(before, _NOTHING) | after
    for name, now in after.items():
        if (was := before.get(name, _NOTHING)) is not last_was or now is not last_now:
            last_was, last_now, change = was, now, now.minus(was)
        if change != _NOTHING:
            changes[name] = change
    return changes


class MeterReadings:
    """Readings for one batch. Each meter is read once, and follows the decisions made since."""

    def __init__(self, read: Callable[[Collection[str]], dict[str, Reading]]) -> None:
        self._read = read
        self._readings: dict[str, Reading] = {}
        self._expected: set[str] = set()
        self._counted: dict[str, dict[str, Amounts]] = {}

    def expect(self, names: Collection[str]) -> None:
        """Read these along with the next one that is needed, to save a query for each."""
        self._expected.update(names)

    def include(self, run: Run) -> dict[str, Amounts]:
        """Call this before deciding for a run, while the meters still agree with it."""
        if not run.is_metered:
            return {}
        if (counted := self._counted.get(run_id := run.id)) is None:
            counted = self._counted[run_id] = shares(run)
        return counted

    def follow(self, run: Run) -> dict[str, Amounts]:
        """Returns the run's shares, as `include` does."""
        if not run.is_metered:
            return {}
        earlier, now = self._counted.get(run_id := run.id, {}), shares(run)
        if now is not earlier:
            for name, change in difference(earlier, now).items():
                reading = self._readings.get(name) or self[name]
                reading.amounts = reading.amounts.plus(change)
            self._counted[run_id] = now
        return now

    def add(self, name: str, change: Amounts) -> None:
        reading = self[name]
        reading.amounts = reading.amounts.plus(change)

    def __getitem__(self, name: str) -> Reading:
        if name not in self._readings:
            wanted, self._expected = {name, *self._expected} - self._readings.keys(), set()
            self._readings |= (found := self._read(wanted))
            for each, reading in found.items():
                if reading.ceiling is None and self._is_missing(each):
                    reading.ceiling = meters.MISSING
        return self._readings[name]

    def _is_missing(self, name: str) -> bool:
        """An imported run can name a budget that is not here. That allows nothing."""
        witnesses = meters.witnesses(name)
        return bool(witnesses) and not any(self[witness].ceiling for witness in witnesses)
