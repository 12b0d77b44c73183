"""Signals and decisions.

A sender is there to be told, so a signal whose own transition would break a budget raises, and the
caller throws this run away unsaved.
"""

from collections.abc import Container, Iterator

from ..definitions.steps.base import Done
from ..definitions.steps.flow import Delay
from ..definitions.steps.handlers import ForEach
from ..definitions.steps.signals import DECISION, SignalWait, WaitForDecision
from ..errors import BudgetExceededError, RunEndedError, RunStateError
from ..events.lifecycle import Signaled, SignalRefused
from ..run.aggregate import Run
from ..run.step_run import StepRun
from ..scheduling import timeline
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
    _pass_on(run, open_wait(run, name), payload)


def decide(
    run: Run,
    decision: bytes,
    step: str | None,
    idempotency_key: str | None,
    nonce: int,
    seen: Container[int] | None = None,
) -> None:
    """A decision belongs to one open gate, or a double click would decide the next gate too.

    `seen` has the numbers of the steps that were open in the status that the person read.
    """
    require_listening(run)
    gate = next((each for each in open_gates(run) if step in (None, each.step.name)), None)
    if gate is None:
        what = "a decision" if step is None else f"a decision at {step!r}"
        raise RunStateError(f"Run {run.id} is not waiting for {what}: it is {_whereabouts(run)}.")
    if seen is not None and gate.number not in seen:
        raise RunStateError(
            f"The decision {gate.step.name!r} of run {run.id} opened after the status that was "
            "read. Read the status again, and decide on what it shows."
        )
    fields = {"encoded_payload": decision, "idempotency_key": idempotency_key, "nonce": nonce}
    run.record(Signaled, name=DECISION, visit=gate.number, **fields)
    _pass_on(run, gate, decision)


def _pass_on(run: Run, wait: StepRun | None, payload: bytes) -> None:
    """End the wait that this payload was for, unless something else may have to come first."""
    is_ended_by_it = wait and timeline.ends_at(run, wait) == run.now
    if wait and is_ended_by_it and (done := wait.step.outcome(wait, run.progress, run.now)):
        if run.progress.unread_since or timeline.child_waits(run):
            run.progress.budget.admit_transition()
        else:
            _complete(run, wait, done, payload)
    progression.advance(run)


def _complete(run: Run, wait: StepRun, done: Done, payload: bytes) -> None:
    try:
        progression.complete(run, wait, done)
    except BudgetExceededError as error:
        if not _is_down_to_earlier_signals(error, done, payload):
            raise
    else:
        _check_width_of_next_step(run)


def open_gates(run: Run) -> Iterator[StepRun]:
    """Oldest first. There are none while a timeout that may have closed them awaits a worker."""
    progress = run.progress
    if not run.is_active or 0 < progress.unread_since <= progress.last_timeout:
        return
    for timer in progress.step_runs.timeouts():
        if type(timer.step) is Delay and timer.step.is_timeout and _is_over(run, timer):
            return
    for gate in progress.step_runs.awaiting_decisions():
        if isinstance(gate.step, WaitForDecision) and not _is_over(run, gate):
            yield gate


def _is_over(run: Run, step_run: StepRun) -> bool:
    at = timeline.ends_at(run, step_run)
    return at is not None and at <= run.now


def refuse(run: Run, name: str, idempotency_key: str | None, reason: str, token: str) -> None:
    """For a signal whose sender is no longer there to be told."""
    run.record(
        SignalRefused, name=name, idempotency_key=idempotency_key, reason=reason, token=token
    )


def open_wait(run: Run, name: str) -> StepRun | None:
    if run.is_active and not run.progress.unread_since:
        for step_run in run.progress.step_runs.awaiting_signal(name):
            if isinstance(step_run.step, SignalWait) and name in step_run.step.signal_names():
                return step_run
    return None


def require_listening(run: Run) -> None:
    progression.advance(run)  # A timer may have run out with no worker there to see it.
    if timeline.passed_deadline(run):
        raise RunEndedError(f"Run {run.id} takes no more signals: its deadline has passed.")
    is_cleaning_up = run.definition.code and run.progress.phase is Status.COMPENSATING
    if run.progress.phase is not Status.RUNNING and not is_cleaning_up:
        raise RunEndedError(f"Run {run.id} takes no more signals: it is {run.status}.")


def _is_down_to_earlier_signals(error: BudgetExceededError, done: Done, payload: bytes) -> bool:
    """Then no payload, even of one byte, would fit, and refusing would leave the run stuck."""
    is_too_big = error.limit == "max_state_bytes" and len(done.used_signals) > 1
    return is_too_big and error.needed - notes.size(payload) + 1 > error.allowed


def _check_width_of_next_step(run: Run) -> None:
    for step_run in run.progress.step_runs.ending(run.now):
        if isinstance(step_run.step, ForEach) and not step_run.has_begun:
            run.progress.budget.admit_items(step_run.size)


def _whereabouts(run: Run) -> str:
    return f"{run.status} at {run.current_step!r}" if run.current_step else str(run.status)
