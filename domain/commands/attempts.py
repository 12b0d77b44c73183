"""Opening attempts, and accepting how they end. Only the open attempt's word counts."""

from collections.abc import Container, Iterable
from datetime import datetime, timedelta
from typing import NamedTuple

from ..budgets.lines import CLOSED
from ..budgets.meters import Amounts, Gate
from ..definitions.steps.base import RESULT, Done
from ..definitions.steps.gathering import Gathering
from ..definitions.steps.handlers import Undo
from ..events.code import StepRequested
from ..events.steps import StepCompleted
from ..events.tasks import (
    AttemptDeferred,
    AttemptDrained,
    AttemptFailed,
    AttemptStarted,
    HeldBack,
    ItemCompleted,
)
from ..failure import WORKER_LOST, Failure
from ..retries import RetryLater
from ..run.aggregate import Run
from ..run.meter_readings import MeterReadings
from ..run.step_run import StepRun
from ..scheduling import timeline
from ..scheduling.crash_isolation import Isolation, Neighbours, isolation_of, loss_message
from ..scheduling.due_work import affordable_tasks
from ..scheduling.waitlists import Rivals
from ..values.state import Update
from . import charges, progression

MAX_HASTY_RETRIES = 5_000
_HASTY_SECONDS = 0.1
_HASTY_TURNS = 10


class Ticket(NamedTuple):
    """What a worker holds for an open attempt."""

    visit: int
    task: int
    token: int
    isolation: Isolation = Isolation.NONE
    is_repeat: bool = False
    """An earlier attempt of the task may have left a checkpoint."""


def key(run: Run, number: int, index: int) -> str:
    """The same on every attempt of a task, and different for every other task."""
    return f"{run.id}:{number}:{index}"


def start(
    run: Run,
    worker: str,
    handlers: Container[str],
    slots: int,
    readings: MeterReadings,
    neighbours: Neighbours | None = None,
    rivals: Rivals | None = None,
) -> list[Ticket]:
    """Open up to `slots` attempts that are due, and that every budget and limit admits."""
    tickets: list[Ticket] = []
    for step_run in run.progress.step_runs.to_start():
        if len(tickets) >= slots:
            break
        held_back: tuple[str, ...] = ()
        while len(tickets) < slots and step_run.has_tasks_left and _is_open(run, step_run):
            for index, at in _in_turn(run, step_run):
                handler, isolation = step_run.call(index).handler, isolation_of(step_run, index)
                if (
                    (at is None or at <= run.now)
                    and handler in handlers
                    and handler not in held_back
                    and not (isolation and neighbours and not neighbours.has_room(isolation))
                ):
                    break
            else:
                break
            if run.is_metered and not _passes_gates(run, step_run, index, readings, rivals):
                held_back += (handler,)
                continue
            is_repeat = index in step_run.waiting
            _open(run, step_run, index, worker)
            tickets.append(Ticket(step_run.number, index, run.version, isolation, is_repeat))
            if isolation and neighbours:
                neighbours.add(isolation)
    return tickets


def start_alone(
    run: Run,
    lone: StepRun,
    worker: str,
    handlers: Container[str],
    readings: MeterReadings,
    rivals: Rivals | None,
) -> list[Ticket]:
    """As `start`, for the step that `timeline.lone_call` has found."""
    is_ours = lone.call(0).handler in handlers
    if not is_ours or (run.is_metered and not _passes_gates(run, lone, 0, readings, rivals)):
        return []
    _open(run, lone, 0, worker)
    return [Ticket(lone.number, 0, run.version)]


def reopen(run: Run, ticket: Ticket, worker: str, readings: MeterReadings) -> Ticket | None:
    """Open the next attempt of a task that has just stepped back, if every limit admits it."""
    step_run, index = run.progress.step_runs.get(ticket.visit), ticket.task
    task = step_run.waiting.get(index) if step_run and run.is_active else None
    if not (step_run and task and task.at <= run.now):
        return None
    if not run.progress.budget.has_room(step_run.cost_due(index)):
        return None
    if run.is_metered and not _passes_gates(run, step_run, index, readings, None):
        return None
    _open(run, step_run, index, worker)
    return ticket._replace(token=run.version)


def _in_turn(run: Run, step_run: StepRun) -> Iterable[tuple[int, datetime | None]]:
    """A task that was begun goes before new ones, unless it keeps asking to be called at once."""
    tasks, waiting = affordable_tasks(run, step_run), step_run.waiting
    if not waiting or step_run.gates:  # One that waits for room must not keep cheaper ones out.
        return tasks
    return sorted(
        tasks, key=lambda task: task[0] not in waiting or waiting[task[0]].streak > _HASTY_TURNS
    )


def _is_open(run: Run, step_run: StepRun) -> bool:
    return run.is_active and step_run.number in run.progress.step_runs


def _open(run: Run, step_run: StepRun, index: int, worker: str) -> None:
    last = run.new_events[-1] if run.new_events else None
    opener = StepRequested if run.definition.code else StepCompleted
    is_first = (
        index == 0 and not step_run.has_begun and step_run.number == run.progress.step_run_count
    )
    if is_first and isinstance(last, opener):
        last.amend(run, worker)
        return
    earlier = step_run.waiting.get(index)
    run.record_at(
        step_run,
        AttemptStarted,
        index=index,
        attempt=earlier.failures + 1 if earlier else 1,
        worker=worker,
    )


def _passes_gates(
    run: Run, step_run: StepRun, index: int, readings: MeterReadings, rivals: Rivals | None
) -> bool:
    call, tenant = step_run.call(index), run.progress.origin.routing.tenant
    budgets = [] if isinstance(step_run.step, Undo) else run.cost_meters
    if not (budgets or call.is_grouped):
        return True
    readings.follow(run)
    cost = step_run.cost_due(index)
    work = None if step_run.running else step_run.step.work(step_run)
    whole = work.cost_units if work else 0
    tight = [name for name in budgets if not readings[name].has_room(max(cost, whole))]
    gates = [Gate(name, cost) for name in tight if cost]
    for gate in gates + [Gate(name, whole) for name in tight if whole]:
        reading = readings[gate.meter]
        if gate.is_hopeless(reading) and (refusal := gate.refusal(reading)):
            progression.exceed(run, step_run.step.name, refusal)
            return False
    earlier = step_run.gates.get(call.handler)
    if earlier and earlier.meter in budgets and not earlier.is_hopeless(readings[earlier.meter]):
        gates.insert(0, earlier)  # A deferred attempt needs room for its hold, too.
    if not cost:
        gates += [Gate(name, 0) for name in tight if readings[name].kept_free == CLOSED]
    gates += call.gates(tenant)
    contested = rivals.in_the_way(earlier) if rivals else ()
    for gate in gates:
        if gate.meter in contested or not gate.room(readings[gate.meter]):
            if gate != earlier:
                run.record_at(step_run, HeldBack, index=index, gate=gate)
            return False
    for meter in call.permits(tenant, run.now):
        readings.add(meter, Amounts(held=1))
    return True


def open_step_run(run: Run, ticket: Ticket) -> StepRun | None:
    """The ticket's step, if its attempt is still the open one."""
    step_run = run.progress.step_runs.peek(ticket.visit)
    task = step_run.running.get(ticket.task) if step_run else None
    return step_run if task and task.token == ticket.token else None


def succeed(run: Run, ticket: Ticket, output: Update | bytes, seconds_ago: float = 0) -> None:
    """Accept a result: an update completes the step, and anything else is one item's output."""
    if (step_run := _ending(run, ticket)) is None:
        return
    as_of = _place_in_line(run, step_run, seconds_ago)
    if as_of and run.definition.code and isinstance(output, Update):
        output = output.put[RESULT]
    try:
        if isinstance(output, Update):
            progression.complete(
                run, step_run, Done(output), as_of and timeline.if_late(run, as_of)
            )
            return
        if not run.definition.code:
            run.progress.budget.admit_state(step_run.step.size_with(step_run, run.progress, output))
        if isinstance(step_run.step, Gathering):
            step_run.step.check_total(step_run, len(output))
        run.record_at(
            step_run,
            ItemCompleted,
            index=ticket.task,
            encoded_output=output,
            deltas=None if run.definition.code else step_run.input.delta_from_any(output),
            as_of=as_of,
            cost_units=step_run.cost_due(ticket.task),
        )
    except progression.REFUSALS as refusal:
        progression.refuse(run, step_run, refusal)
        drain(run, ticket)
    else:
        if as_of is None:
            progression.advance_step(run, step_run)


def _place_in_line(run: Run, step_run: StepRun, seconds_ago: float) -> datetime | None:
    """When an attempt ended, if its step cannot end until earlier things have been taken."""
    if not timeline.is_behind(run):
        return None
    if step_run.settled_at and step_run.step.is_decided(step_run):
        return step_run.settled_at
    return run.now - timedelta(seconds=seconds_ago)


def fail(
    run: Run, ticket: Ticket, failure: Failure, *, may_retry: bool = True, seconds_ago: float = 0
) -> None:
    if (step_run := _ending(run, ticket)) is None:
        return
    call, attempt = step_run.call(ticket.task), step_run.running[ticket.task].failures + 1
    retry_at = None
    if may_retry and attempt < call.max_attempts:
        wait = call.backoff_seconds(attempt, key(run, step_run.number, ticket.task))
        retry_at = run.now + timedelta(seconds=0 if failure.error_type == WORKER_LOST else wait)
    as_of = None if retry_at else _place_in_line(run, step_run, seconds_ago)
    run.record_at(
        step_run,
        AttemptFailed,
        as_of=as_of,
        index=ticket.task,
        attempt=attempt,
        failure=failure,
        retry_at=retry_at,
        cost_units=charges.failure_cost(run, step_run, ticket.task),
    )
    if as_of is None:
        progression.advance_step(run, step_run)


def defer(run: Run, ticket: Ticket, seconds: float, gate: Gate | None = None) -> None:
    if (step_run := _ending(run, ticket)) is None:
        return
    is_hasty = gate is None and seconds < _HASTY_SECONDS
    streak = step_run.running[ticket.task].streak + 1 if is_hasty else 0
    if streak > MAX_HASTY_RETRIES:
        message = (
            f"{step_run.call(ticket.task).handler!r} passed the limit of {MAX_HASTY_RETRIES:,} "
            f"retries in a row with a delay under {_HASTY_SECONDS:g} s. Ask for a longer delay."
        )
        failure = Failure("step_failed", step_run.step.name, message, RetryLater.__name__)
        fail(run, ticket, failure, may_retry=False)
        return
    retry_at = run.now + timedelta(seconds=seconds)
    run.record_at(
        step_run, AttemptDeferred, index=ticket.task, retry_at=retry_at, gate=gate, streak=streak
    )


def lose(run: Run, worker: str, keep: Container[int] = ()) -> None:
    """Count a worker's open attempts as failed, except those with a token in `keep`."""
    for token, holder in tuple(run.progress.draining.items()):
        if holder == worker and token not in keep:
            run.record(AttemptDrained, token=token)
    uncalled = {hold.token for hold in run.progress.waiting_holds.values() if hold.is_uncalled}
    for step_run in tuple(run.progress.step_runs.running()):
        for index, task in tuple(step_run.running.items()):
            if task.worker != worker or task.token in keep:
                continue
            if task.token in uncalled:
                defer(run, Ticket(step_run.number, index, task.token), 0)
            else:
                message = loss_message(worker, step_run.call(index).handler, task.losses + 1)
                failure = Failure("step_failed", step_run.step.name, message, WORKER_LOST)
                fail(run, Ticket(step_run.number, index, task.token), failure)


def drain(run: Run, ticket: Ticket) -> None:
    """The handler has returned, so a compensation need no longer wait for it."""
    if ticket.token in run.progress.draining:
        run.record(AttemptDrained, token=ticket.token)


def _ending(run: Run, ticket: Ticket) -> StepRun | None:
    drain(run, ticket)
    return open_step_run(run, ticket)
