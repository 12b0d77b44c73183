"""Opening attempts, and accepting how they end. Only the open attempt's word counts."""

from collections.abc import Container, Iterator
from datetime import datetime, timedelta
from typing import NamedTuple

from .. import meters
from ..call import Call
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
from ..failure import Failure
from ..gauges import Gauges
from ..meters import Amounts, Gate
from ..run import Run
from ..state import Update
from ..steps.base import Done
from ..steps.handlers import Undo
from ..suspicion import WORKER_LOST, Company, Suspicion, loss_message
from ..visit import Visit
from . import progression


class Ticket(NamedTuple):
    """What a worker holds for an open attempt."""

    visit: int
    task: int
    token: int
    suspicion: Suspicion = Suspicion.NONE


def key(run: Run, visit: int, index: int) -> str:
    """The same on every attempt of a task, and different for every other task."""
    return f"{run.id}:{visit}:{index}"


def affordable_tasks(run: Run, visit: Visit) -> Iterator[tuple[int, datetime | None]]:
    """The visit's next tasks, less those that must wait for the run's own work in flight."""
    budget = run.progress.budget
    if isinstance(visit.step, Undo):
        if not run.progress.draining:
            yield from visit.next_tasks()
    elif visit.has_begun or budget.has_transition_left():
        for index, at in visit.next_tasks():
            call = visit.call(index)
            if budget.has_room(call.cost_units) and not (
                visit.gates and budget.held and _awaits_own_budget(run, visit, call)
            ):
                yield index, at


def _awaits_own_budget(run: Run, visit: Visit, call: Call) -> bool:
    gate = visit.gates.get(call.handler)
    if gate is None or gate.meter != meters.OWN_COST:
        return False
    return not run.progress.budget.has_room(gate.amount)


def start(
    run: Run,
    worker: str,
    handlers: Container[str],
    slots: int,
    gauges: Gauges,
    company: Company | None = None,
) -> list[Ticket]:
    """Open up to `slots` attempts that are due, and that every budget and limit admits."""
    tickets: list[Ticket] = []
    for visit in tuple(run.progress.visits.values()):
        held_back: tuple[str, ...] = ()
        while len(tickets) < slots and visit.has_tasks_left and _is_open(run, visit):
            for index, at in affordable_tasks(run, visit):
                handler = visit.call(index).handler
                if (
                    (at is None or at <= run.now)
                    and handler in handlers
                    and handler not in held_back
                ):
                    break
            else:
                break
            suspicion = visit.suspicion(index)
            is_kept_apart = suspicion and company and not company.has_room(suspicion)
            if is_kept_apart or (run.is_metered and not _passes_gates(run, visit, index, gauges)):
                held_back += (handler,)
                continue
            _open(run, visit, index, worker)
            tickets.append(Ticket(visit.number, index, run.version, suspicion))
            if suspicion and company:
                company.add(suspicion)
    return tickets


def _is_open(run: Run, visit: Visit) -> bool:
    return run.is_active and visit.number in run.progress.visits


def _open(run: Run, visit: Visit, index: int, worker: str) -> None:
    last = run.new_events[-1] if run.new_events else None
    opener = StepRequested if run.definition.code else StepCompleted
    is_first = index == 0 and not visit.has_begun and visit.number == run.progress.visit_count
    if is_first and isinstance(last, opener):
        last.amend(run, worker)
        return
    earlier = visit.waiting.get(index)
    run.record(
        AttemptStarted,
        step=visit.step.name,
        visit=visit.number,
        index=index,
        attempt=earlier.failures + 1 if earlier else 1,
        worker=worker,
    )


def _passes_gates(run: Run, visit: Visit, index: int, gauges: Gauges) -> bool:
    call = visit.call(index)
    budgets = [] if isinstance(visit.step, Undo) else run.progress.origin.cost_meters()
    if not (budgets or call.is_grouped):
        return True
    gauges.follow(run)
    gates = [Gate(name, call.cost_units) for name in budgets if call.cost_units]
    work = None if visit.running else visit.step.work(visit)
    for gate in gates + [
        Gate(name, work.cost_units) for name in budgets if work and work.cost_units
    ]:
        reading = gauges[gate.meter]
        if gate.is_hopeless(reading) and (refusal := gate.refusal(reading)):
            progression.exceed(run, visit.step.name, refusal)
            return False
    earlier = visit.gates.get(call.handler)
    if earlier and earlier.meter in budgets and not earlier.is_hopeless(gauges[earlier.meter]):
        gates.insert(0, earlier)  # A deferred attempt needs room for its hold, too.
    gates += meters.group_gates(call)
    for gate in gates:
        if not gate.room(gauges[gate.meter]):
            if gate != earlier:
                name = visit.step.name
                run.record(HeldBack, step=name, visit=visit.number, index=index, gate=gate)
            return False
    if call.rate_limit:
        gauges.add(gates[-1].meter, Amounts(held=1))
    return True


def open_visit(run: Run, ticket: Ticket) -> Visit | None:
    """The ticket's visit, if its attempt is still the open one."""
    visit = run.progress.visits.get(ticket.visit)
    task = visit.running.get(ticket.task) if visit else None
    return visit if task and task.token == ticket.token else None


def succeed(run: Run, ticket: Ticket, output: Update | bytes) -> None:
    """Accept a result: an update completes the step, and anything else is one item's output."""
    if (visit := _ending(run, ticket)) is None:
        return
    try:
        if isinstance(output, Update):
            progression.complete(run, visit, Done(output))
            return
        if not run.definition.code:
            run.progress.budget.admit_state(visit.step.size_with(visit, run.progress, output))
        run.record(
            ItemCompleted,
            step=visit.step.name,
            visit=visit.number,
            index=ticket.task,
            encoded_output=output,
            cost_units=visit.call(ticket.task).cost_units,
        )
    except progression.REFUSALS as refusal:
        progression.refuse(run, visit, refusal)
        drain(run, ticket)
    else:
        progression.advance_visit(run, visit)


def fail(run: Run, ticket: Ticket, failure: Failure, *, may_retry: bool = True) -> None:
    if (visit := _ending(run, ticket)) is None:
        return
    call, attempt = visit.call(ticket.task), visit.running[ticket.task].failures + 1
    retry_at = None
    if may_retry and attempt < call.max_attempts:
        wait = call.backoff_seconds(attempt, key(run, visit.number, ticket.task))
        retry_at = run.now + timedelta(seconds=0 if failure.error_type == WORKER_LOST else wait)
    run.record(
        AttemptFailed,
        step=visit.step.name,
        visit=visit.number,
        index=ticket.task,
        attempt=attempt,
        failure=failure,
        retry_at=retry_at,
        cost_units=call.cost_units if run.definition.code and not retry_at else 0,
    )
    progression.advance_visit(run, visit)


def defer(run: Run, ticket: Ticket, seconds: float, gate: Gate | None = None) -> None:
    if visit := _ending(run, ticket):
        run.record(
            AttemptDeferred,
            step=visit.step.name,
            visit=visit.number,
            index=ticket.task,
            retry_at=run.now + timedelta(seconds=seconds),
            gate=gate,
        )


def lose(run: Run, worker: str, keep: Container[int] = ()) -> None:
    """Count a worker's open attempts as failed, except those with a token in `keep`."""
    for token, holder in tuple(run.progress.draining.items()):
        if holder == worker and token not in keep:
            run.record(AttemptDrained, token=token)
    for visit in tuple(run.progress.visits.values()):
        for index, task in tuple(visit.running.items()):
            if task.worker == worker and task.token not in keep:
                message = loss_message(worker, visit.call(index).handler, task.losses + 1)
                failure = Failure("step_failed", visit.step.name, message, WORKER_LOST)
                fail(run, Ticket(visit.number, index, task.token), failure)


def drain(run: Run, ticket: Ticket) -> None:
    """The handler has returned, so a compensation need no longer wait for it."""
    if ticket.token in run.progress.draining:
        run.record(AttemptDrained, token=ticket.token)


def _ending(run: Run, ticket: Ticket) -> Visit | None:
    drain(run, ticket)
    return open_visit(run, ticket)
