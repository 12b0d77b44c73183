"""What a run needs from workers. The queue of due work is this, kept in a table."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import islice
from typing import NamedTuple

from ..budgets import meters
from ..budgets.meters import Gate
from ..definitions.steps.handlers import Undo
from ..events.code import MAX_UNFIT_WORKERS
from ..run import places
from ..run.aggregate import Run
from ..run.step_run import StepRun
from ..status import Status
from .crash_isolation import Isolation, isolation_of

LEASE = "lease:"
CHORE = "chore"
CODE = "code"
GATED = "gated"

_BLOCKED_PAUSE = timedelta(minutes=1)


class Lane(NamedTuple):
    """Who may take a piece of work. Work in one lane is alike, so claims skip whole lanes."""

    queue: str = ""
    """Empty for a chore that runs no code of the user's, and so may go to any worker."""
    handler: str | None = None
    code: str | None = None
    unfit_workers: tuple[str, ...] = ()
    gate: Gate | None = None
    isolation: Isolation = Isolation.NONE


ANY_WORKER = Lane()


@dataclass(frozen=True, slots=True)
class Capabilities:
    """What a worker can run."""

    worker: str
    handlers: frozenset[str]
    codes: frozenset[str]
    queues: frozenset[str] | None = None
    """Absent if the worker serves every queue."""

    def can_take(self, lane: Lane) -> bool:
        return not lane.queue or (
            (self.queues is None or lane.queue in self.queues)
            and (lane.handler is None or lane.handler in self.handlers)
            and (lane.code is None or lane.code in self.codes)
            and self.worker not in lane.unfit_workers
        )


class DueWork(NamedTuple):
    lane: Lane
    due_at: datetime | None = None
    """Absent if it is due now. A lease has none either: heartbeats keep putting it off."""


_LEASED = DueWork(ANY_WORKER)


def work_due(run: Run) -> dict[str, DueWork]:
    """By slot. This depends on the events alone, so two versions can be compared."""
    progress = run.progress
    found: dict[str, DueWork] = {}
    if run.has_ended:
        return found
    chore_at = progress.deadline_at if progress.phase is Status.RUNNING else None
    chore_at = chore_at or (None if progress.is_paused else progress.starts_at)
    for worker in progress.draining.values():
        found[LEASE + worker] = _LEASED
    if (progress.unread_since or progress.mismatch) and run.is_active:
        # With more unfit workers than a run remembers, they would take turns without end.
        is_crowded = progress.mismatch and len(progress.unfit_workers) == MAX_UNFIT_WORKERS
        due_at = run.modified_on + _BLOCKED_PAUSE if is_crowded else None
        found[CODE] = DueWork(_lane(run), due_at)
    for step_run in progress.step_runs.with_due_work():
        for task in step_run.running.values():
            found[f"{LEASE}{task.worker}"] = _LEASED
        if progress.is_paused:
            continue
        # No step ends until the function has heard its news.
        if not progress.unread_since and (at := step_run.step.ends_at(step_run, progress)):
            chore_at = min(at, chore_at or at)
        if step_run.has_tasks_left and not progress.mismatch:
            _add_tasks(found, run, step_run)
    refused_at = min(_refusals_due(run), default=None) if progress.corrections else None
    chore_at = min(refused_at, chore_at or refused_at) if refused_at else chore_at
    if chore_at:
        found[CHORE] = DueWork(ANY_WORKER, chore_at)
    return found


def _refusals_due(run: Run) -> Iterator[datetime]:
    """A correction stops no run. A step that it has left no room for is refused when it is due."""
    progress = run.progress
    if progress.is_paused or progress.unread_since or progress.mismatch:
        return
    for step_run in progress.step_runs.ending(run.modified_on):
        work = step_run.unpaid_work()
        if work and not progress.budget.could_pay(work.cost_units):
            yield from (at or step_run.entered_at for _, at in step_run.next_tasks())


def width(run: Run) -> int:
    """Roughly how many handlers the run could start at once."""
    step_runs, tasks, running = run.progress.step_runs, 0, 0
    for step_run in step_runs.with_due_work():
        running += bool(step_run.running)
        left = step_run.size - step_run.untouched_from + len(step_run.waiting)
        tasks += min(left, (step_run.max_running or step_run.size) - len(step_run.running))
    return max(tasks, len(step_runs) - running, 1)


def _add_tasks(found: dict[str, DueWork], run: Run, step_run: StepRun) -> None:
    for index, at in affordable_tasks(run, step_run):
        handler = step_run.call(index).handler
        gate, isolation = step_run.gates.get(handler), isolation_of(step_run, index)
        slot = f"{GATED if gate else 'run'}{isolation or ''}:{handler}"
        if slot not in found or _is_sooner(at, found[slot].due_at):
            found[slot] = DueWork(_lane(run, handler, gate, isolation), at)


def task_handler(slot: str) -> str | None:
    """The handler of the tasks that a slot stands for, if it stands for tasks."""
    return slot.partition(":")[2] if slot.startswith(("run", "gated")) else None


def _lane(
    run: Run,
    handler: str | None = None,
    gate: Gate | None = None,
    isolation: Isolation = Isolation.NONE,
) -> Lane:
    queue, unfit = run.progress.origin.routing.queue, tuple(sorted(run.progress.unfit_workers))
    return Lane(queue, handler, run.definition.code_key, unfit, gate, isolation)


def _is_sooner(first: datetime | None, second: datetime | None) -> bool:
    return second is not None and (first is None or first < second)


def affordable_tasks(run: Run, step_run: StepRun) -> Iterator[tuple[int, datetime | None]]:
    """The step's next tasks, less those that must wait for the run's own work in flight."""
    budget = run.progress.budget
    if isinstance(step_run.step, Undo):
        if not run.progress.draining:
            yield from step_run.next_tasks()
    elif step_run.has_begun or budget.has_transition_left():
        for index, at in step_run.next_tasks():
            if not budget.has_room(step_run.cost_due(index)):
                if index in step_run.waiting and step_run.paid and not step_run.running:
                    yield from _first_paid(step_run)  # It would be stuck behind this one.
            elif run.progress.waiting_holds and not places.leaves_room(
                run, step_run.call(index).handler, step_run.cost_due(index)
            ):
                continue
            elif not (step_run.gates and budget.held and _awaits_own_budget(run, step_run, index)):
                yield index, at


def _first_paid(step_run: StepRun) -> Iterator[tuple[int, datetime]]:
    return islice(((i, at) for at, i in step_run.waiting_order if i in step_run.paid), 1)


def _awaits_own_budget(run: Run, step_run: StepRun, index: int) -> bool:
    gate = step_run.gates.get(step_run.call(index).handler)
    if gate is None or gate.meter != meters.OWN_COST:
        return False
    return not run.progress.budget.has_room(gate.amount)
