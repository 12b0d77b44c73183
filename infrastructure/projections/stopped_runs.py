"""The runs that a shared budget has stopped, so that a top-up can find them."""

from collections.abc import Iterator

from ...domain.budgets import meters
from ...domain.commands import controls
from ...domain.run.aggregate import Run
from ...domain.scheduling import seats
from ...domain.values import ids
from ..database import wakeups
from ..database.base import Database
from ..database.writes import Write
from . import lanes

UNKNOWN = ""
"""The meter of a run that release 0.1 stopped. The first top-up has it looked at and put right."""

_RUNS_AT_ONCE = 200


def project(write: Write, run: Run, *, has_just_stopped: bool = False) -> None:
    """A top-up that came between a refusal and its commit must not miss the run."""
    failure, name = run.progress.failure, controls.stopping_budget(run)
    if not (failure and name):
        write.rows["continued_runs"].append({"run_id": run.id})
        return
    row = {"run_id": run.id, "meter": meters.meter(meters.SHARED, name)}
    allowed = failure.allowed if has_just_stopped else None
    write.rows["stopped_runs"].append(row | {"allowed": allowed, "slot": lanes.TOP_UP + name})


def tell_of_top_up(write: Write, name: str, cost_units: int) -> None:
    """The empty draw makes the meter if it follows a template, and begins its period if need be."""
    meter = meters.meter(meters.SHARED, name)
    write.add_spent(meter, 0)
    row = {"meter": meter, "cost_units": cost_units, "slot": lanes.TOP_UP + name}
    write.rows["top_ups"].append(row | {"seat": seats.CROWD})
    write.notices.add(wakeups.room_in(meter))
    write.notices.add((wakeups.WORK, wakeups.NEW_WORK))


def due_to_go_on(database: Database, name: str) -> Iterator[list[str]]:
    """The ids of those that a top-up has yet to be acted on for, a page at a time."""
    for meter in (meters.meter(meters.SHARED, name), UNKNOWN):
        chosen = {"meter": meter, "slot": lanes.TOP_UP + name, "limit": _RUNS_AT_ONCE}
        after = ids.LOWEST
        while rows := database.fetch("topped_up_runs", after=after, **chosen):
            yield [run_id for (run_id,) in rows]
            after = rows[-1][0]
