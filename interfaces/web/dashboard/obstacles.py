"""The budget that would stop a failed run again, if it were retried."""

from collections import deque
from typing import NamedTuple

from ....application.runtime import Runtime
from ....domain.budgets import meters, periods
from ....domain.budgets.budget import TREE_LIMITS
from ....domain.commands import children
from ....domain.errors import RunNotFoundError
from ....domain.run.aggregate import Run
from ....domain.status import Status
from ....infrastructure.projections import meter_table

_MOST_RUNS_READ = 20


class Obstacle(NamedTuple):
    limit: str
    owner: str
    """The shared budget's name, or else the id of the run that has the limit."""
    allowed: int
    needed: int


def of(runtime: Runtime, run: Run) -> Obstacle | None:
    """A parent that failed with its children has one only if they all do."""
    found, waiting = None, deque[str]()
    for _ in range(_MOST_RUNS_READ):
        if failed := children.failed_with(run):
            waiting.extendleft(failed[:_MOST_RUNS_READ])
        elif own := _own(runtime, run):
            found = found or own
        else:
            return None
        if not waiting:
            break
        try:
            run = runtime.load(waiting.popleft())
        except RunNotFoundError:
            return None
    return found


def _own(runtime: Runtime, run: Run) -> Obstacle | None:
    progress, failure = run.progress, run.progress.failure
    if run.status is not Status.FAILED or not (failure and failure.limit and failure.needed):
        return None
    owner, allowed = run.id, progress.budget.limits.get(failure.limit)
    if failure.limit in (meters.SHARED, *TREE_LIMITS):
        origin = progress.origin
        owners = origin.shared_budgets if failure.limit == meters.SHARED else origin.trees
        owner = failure.owner or next(iter(owners), run.id)
        reading, per, zone = meter_table.read(runtime.database, meters.meter(failure.limit, owner))
        allowed, now = reading.ceiling, runtime.clock.now()
        if per and periods.period_end(per, zone or "UTC", progress.ended_at or now) <= now:
            return None
    is_in_the_way = allowed and failure.needed > allowed
    return Obstacle(failure.limit, owner, allowed or 0, failure.needed) if is_in_the_way else None
