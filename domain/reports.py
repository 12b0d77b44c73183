"""A run's status, from its events alone."""

from dataclasses import replace

from .run import Run
from .status import Pending, WorkflowStatus
from .visit import Visit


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
        shared_budget=origin.routing.charge_to,
        event_version=run.version,
    )


def budget_of(run: Run) -> dict[str, int]:
    return run.progress.budget.shown(run.progress.state.size)


def _pending(run: Run) -> Pending | None:
    progress = run.progress
    if run.has_ended:
        return None
    if progress.is_paused:
        return Pending("paused", "Paused until it is resumed.")
    if progress.mismatch:
        return Pending("blocked", f"Blocked until fitting code is deployed: {progress.mismatch}.")
    for worker in progress.draining.values():
        message = f"Waiting for the cancelled attempt on {worker} to return, before undoing it."
        return Pending("attempt", message, worker=worker)
    if progress.unread_since or not progress.visits:
        return Pending("queued", "Waiting for a worker to take the run on.")
    visits = progress.visits.values()
    for visit in visits:
        if visit.step.calls():
            return _pending_task(visit)
    first = min(visits, key=lambda visit: visit.step.status is not run.status)
    return first.step.pending(first, progress)


def _pending_task(visit: Visit) -> Pending:
    is_running = bool(visit.running)
    index, at = (min(visit.running), None) if is_running else next(visit.next_tasks(), (0, None))
    task = visit.running.get(index) or visit.waiting.get(index)
    handler, attempt = visit.call(index).handler, task.failures + 1 if task else 1
    subject = f"Attempt {attempt} of {handler!r}"
    if task and is_running:
        kind, message = "attempt", f"{subject} is running on {task.worker}."
    elif (gate := visit.gates.get(handler)) and not (task and task.failures):
        kind, message = "held_back", f"{subject} is waiting for room in {gate}."
    elif at and at > visit.entered_at:
        kind, message = "retry", f"{subject} is due at {at:%F %T} UTC."
    else:
        kind, message = "queued", f"{subject} is waiting for a worker."
    pending = Pending(kind, message, handler, attempt, until=at if kind == "retry" else None)
    if visit.size > 1:
        pending = _with(pending, f"{len(visit.outputs)} of {visit.size} are done.")
    if task and task.last_error:
        pending = _with(pending, f"The last error was {task.last_error}")
    return replace(pending, worker=task.worker, last_error=task.last_error) if task else pending


def _with(pending: Pending, sentence: str) -> Pending:
    return replace(pending, message=f"{pending.message} {sentence}")
