"""A run's status, from its events alone."""

from dataclasses import replace
from datetime import datetime

from ..budgets.meters import Gate
from ..definitions.steps.signals import ABOUT, WaitForDecision
from ..status import OpenDecision, Pending, WorkflowStatus
from ..values import codec
from .aggregate import Run
from .step_run import StepRun


def status_of(run: Run) -> WorkflowStatus:
    progress, origin = run.progress, run.progress.origin
    return WorkflowStatus(
        id=run.id,
        name=run.definition.name,
        status=run.status,
        state=progress.state.decoded(),
        current_step=run.current_step,
        pending=_pending(run),
        failure=progress.failure,
        parent_id=origin.parent_id,
        tags=dict(origin.tags),
        created_at=run.created_on,
        updated_at=run.modified_on,
        ended_at=progress.ended_at,
        definition_version=run.definition.version,
        definition_hash=run.definition.hash,
        idempotency_key=origin.idempotency_key,
        budget=budget_of(run),
        queue=origin.routing.queue,
        priority=origin.routing.priority,
        shared_budget=next(iter(origin.shared_budgets), None),
        event_version=run.version,
        tenant=origin.routing.tenant,
        shared_budgets=list(origin.shared_budgets),
        decisions=[] if run.has_ended else _decisions(run),
    )


def _decisions(run: Run) -> list[OpenDecision]:
    return [
        decision_at(run, step_run)
        for step_run in run.progress.step_runs.awaiting_decisions()
        if isinstance(step_run.step, WaitForDecision) and not step_run.outputs
    ]


def decision_at(run: Run, gate: StepRun) -> OpenDecision:
    about = gate.input.entries.get(ABOUT) if run.definition.code else None
    return OpenDecision(gate.step.name, None if about is None else codec.decode(about))


def budget_of(run: Run) -> dict[str, int]:
    return run.progress.budget.shown(run.progress.state.size)


def _pending(run: Run) -> Pending | None:
    progress = run.progress
    if run.has_ended:
        return None
    if progress.is_paused:
        return Pending("paused", "Paused until it is resumed.")
    if at := progress.starts_at:
        return Pending("timer", f"Waiting to start, at {at:%F %T} UTC.", until=at)
    if progress.mismatch:
        return Pending("blocked", f"Blocked until fitting code is deployed: {progress.mismatch}.")
    for worker in progress.draining.values():
        message = f"Waiting for the cancelled attempt on {worker} to return, before undoing it."
        return Pending("attempt", message, worker=worker)
    if progress.unread_since or not progress.step_runs:
        return Pending("queued", "Waiting for a worker to take the run on.")
    step_runs = progress.step_runs.of_each_status()
    for step_run in step_runs:
        if step_run.step.calls():
            pending = _pending_task(step_run)
            return _with_waiting_holds(pending, run) if progress.waiting_holds else pending
    status = run.status
    first = min(step_runs, key=lambda step_run: step_run.step.status is not status)
    return first.step.pending(first, progress)


def tried_task(run: Run) -> tuple[int, int] | None:
    """The visit and index of the task that `pending` tells of, if it has had an attempt."""
    for step_run in run.progress.step_runs.of_each_status():
        if step_run.step.calls():
            index, _ = _foremost_task(step_run)
            is_tried = index in step_run.running or index in step_run.waiting
            return (step_run.number, index) if is_tried else None
    return None


def _foremost_task(step_run: StepRun) -> tuple[int, datetime | None]:
    if step_run.running:
        return min(step_run.running), None
    return next(step_run.next_tasks(), (0, None))


def _pending_task(step_run: StepRun) -> Pending:
    is_running = bool(step_run.running)
    index, at = _foremost_task(step_run)
    task = step_run.running.get(index) or step_run.waiting.get(index)
    handler, attempt = step_run.call(index).handler, task.failures + 1 if task else 1
    subject = f"Attempt {attempt} of {handler!r}"
    if task and is_running:
        kind, message = "attempt", f"{subject} is running on {task.worker}."
    elif (gate := step_run.gates.get(handler)) and not (task and task.failures):
        kind, message = "held_back", f"{subject} is waiting for room in {gate}."
    elif at and at > step_run.entered_at:
        kind, message = "retry", f"{subject} is due at {at:%F %T} UTC."
    else:
        kind, message = "queued", f"{subject} is waiting for a worker."
    pending = Pending(kind, message, handler, attempt, until=at if kind == "retry" else None)
    if step_run.size > 1:
        pending = with_sentence(pending, f"{len(step_run.outputs)} of {step_run.size} are done.")
    if task and task.last_error:
        pending = with_sentence(pending, f"The last error was {task.last_error}")
    return replace(pending, worker=task.worker, last_error=task.last_error) if task else pending


def _with_waiting_holds(pending: Pending, run: Run) -> Pending:
    waiting = run.progress.waiting_holds.values()
    first = min(waiting, key=lambda hold: hold.asked_at)
    budget = Gate(first.waits_for, first.amount)
    wait = f"A hold of {first.amount:,} units is waiting in ctx.spend for room in {budget}."
    if len(waiting) > 1:
        wait += f" In all, {len(waiting):,} of its holds are waiting."
    is_uncalled = first.is_uncalled and len(waiting) == 1 and not run.progress.holds
    return with_sentence(replace(pending, kind="held_back") if is_uncalled else pending, wait)


def with_sentence(pending: Pending, sentence: str) -> Pending:
    return replace(pending, message=f"{pending.message} {sentence}")
