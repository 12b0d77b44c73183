"""Signals and decisions.

A sender is there to be told, so a signal whose own transition would break a budget raises, and the
caller throws this run away unsaved.
"""

from ..definitions.steps.base import Done
from ..definitions.steps.handlers import ForEach
from ..definitions.steps.signals import DECISION, SignalWait, WaitForDecision
from ..errors import BudgetExceededError, RunEndedError, RunStateError
from ..events.lifecycle import Signaled, SignalRefused
from ..run.aggregate import Run
from ..run.step_run import StepRun
from ..status import Status
from ..values import notes
from . import progression, signal_limits


def is_repeat(run: Run, idempotency_key: str | None) -> bool:
    return idempotency_key in run.progress.signal_keys


def signal(run: Run, name: str, payload: bytes, idempotency_key: str | None, nonce: int) -> None:
    require_listening(run)
    signal_limits.require_room(run, name, payload, idempotency_key)
    run.record(
        Signaled, name=name, encoded_payload=payload, idempotency_key=idempotency_key, nonce=nonce
    )
    step_run = open_wait(run, name)
    if step_run and (done := step_run.step.outcome(step_run, run.progress, run.now)):
        try:
            progression.complete(run, step_run, done)
        except BudgetExceededError as error:
            if not _is_down_to_earlier_signals(error, done, payload):
                raise
        else:
            _check_width_of_next_step(run)
    progression.advance(run)


def decide(
    run: Run, decision: bytes, step: str | None, idempotency_key: str | None, nonce: int
) -> None:
    """A decision is never buffered, or a double click would decide the next gate too."""
    require_listening(run)
    step_run = open_wait(run, DECISION)
    if (
        not step_run
        or not isinstance(step_run.step, WaitForDecision)
        or step not in (None, step_run.step.name)
    ):
        gate = "a decision" if step is None else f"a decision at {step!r}"
        raise RunStateError(f"Run {run.id} is not waiting for {gate}: it is {_whereabouts(run)}.")
    signal(run, DECISION, decision, idempotency_key, nonce)


def refuse(run: Run, name: str, idempotency_key: str | None, reason: str) -> None:
    """For a signal whose sender is no longer there to be told."""
    run.record(SignalRefused, name=name, idempotency_key=idempotency_key, reason=reason)


def open_wait(run: Run, name: str) -> StepRun | None:
    if run.is_active and not run.progress.unread_since:
        for step_run in run.progress.step_runs.values():
            if isinstance(step_run.step, SignalWait) and name in step_run.step.signal_names():
                return step_run
    return None


def require_listening(run: Run) -> None:
    progression.advance(run)  # A timer may have run out with no worker there to see it.
    is_cleaning_up = run.definition.code and run.progress.phase is Status.COMPENSATING
    if run.progress.phase is not Status.RUNNING and not is_cleaning_up:
        raise RunEndedError(f"Run {run.id} takes no more signals: it is {run.status}.")


def _is_down_to_earlier_signals(error: BudgetExceededError, done: Done, payload: bytes) -> bool:
    """Then no payload, even of one byte, would fit, and refusing would leave the run stuck."""
    is_too_big = error.limit == "max_state_bytes" and len(done.used_signals) > 1
    return is_too_big and error.needed - notes.size(payload) + 1 > error.allowed


def _check_width_of_next_step(run: Run) -> None:
    for step_run in run.progress.step_runs.values():
        if isinstance(step_run.step, ForEach) and not step_run.has_begun:
            run.progress.budget.admit_items(step_run.size)


def _whereabouts(run: Run) -> str:
    return f"{run.status} at {run.current_step!r}" if run.current_step else str(run.status)
