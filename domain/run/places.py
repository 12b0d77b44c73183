"""Where a run's waiting holds stand, in its own budget's line and in those of its meters."""

from collections import Counter
from collections.abc import Iterable, Iterator

from ..budgets import meters
from ..budgets.lines import CLOSED, Line, Place
from ..budgets.meters import Amounts, Reading
from .aggregate import Run

MOST_WAITING = 150
"""Of one run's calls of one handler. More would only lengthen the line for everyone else."""


def own_reading(run: Run) -> Reading:
    """The run's own budget as its holds see it, for which declared costs are as good as spent."""
    budget = run.progress.budget
    amounts = Amounts(budget.cost_units + budget.reserved, 0, budget.held)
    return Reading(amounts, budget.limits.get("max_cost_units"), line=Line(in_own_line(run)))


def leaves_room(run: Run, handler: str, cost_units: int) -> bool:
    """Whether a call may start beside the run's waiting holds, for which its budget keeps room."""
    waiting, room = run.progress.waiting_holds, own_reading(run).room
    if len(waiting) >= MOST_WAITING and _waiting_attempts(run, handler) >= MOST_WAITING:
        return False
    kept_free = max([hold.kept_free.get(meters.OWN_COST, 0) for hold in waiting.values()])
    return kept_free != CLOSED and (not cost_units or cost_units + kept_free <= room.at_best)


def _waiting_attempts(run: Run, handler: str) -> int:
    tasks = {(hold.visit, hold.task) for hold in run.progress.waiting_holds.values()}
    found = ((run.progress.step_runs.peek(visit), task) for visit, task in tasks)
    return sum([bool(each and each.call(task).handler == handler) for each, task in found])


def line_name(run_id: str, budget: str) -> str:
    """Events call every run's own budget the same, so that they also hold in a fork."""
    return budget + run_id if budget == meters.OWN_COST else budget


def in_own_line(run: Run) -> Iterator[Place]:
    waiting = run.progress.waiting_holds
    yield from on(run, meters.OWN_COST, sorted(waiting, key=lambda n: waiting[n].asked_at))


def held_by_token(run: Run) -> Counter[int]:
    held = Counter[int]()
    for hold in run.progress.holds.values():
        held[hold.token] += hold.amount
    return held


def on(run: Run, budget: str, numbers: Iterable[int]) -> Iterator[Place]:
    """These waiting holds, whether or not they stand in this budget's line."""
    progress, held = run.progress, held_by_token(run)
    for number in numbers:
        hold = progress.waiting_holds[number]
        own = held[hold.token]
        if budget != meters.OWN_COST:
            own += progress.step_runs[hold.visit].cost_due(hold.task)
        yield Place(
            hold.asked_at,
            run.id,
            number,
            hold.token,
            hold.amount,
            own,
            hold.has_spent or hold.token in held,
            line_name(run.id, hold.waits_for),
            hold.kept_free.get(budget, 0),
        )
