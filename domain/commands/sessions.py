"""A session's run: taking its mail, and giving the session up.

When the run ends, what is still in the mailbox

    goes to the next run      if it completed or failed, having read at least one signal
    stays                     if a budget stopped it, or the child that it failed with
    is reported as unread     otherwise
"""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

from ..budgets.units import CostUnit
from ..errors import BudgetExceededError, RunStateError
from ..events.lifecycle import Dispatched, Signaled, SignalRefused
from ..events.messages import SessionLeft, SessionStopped
from ..model import Frozen
from ..run.aggregate import Run
from ..run.step_run import StepRun
from ..scheduling import mail, timeline
from ..status import Status
from . import controls, progression


class Mail(Frozen):
    """A signal to a session. This is part of the stored format."""

    token: str
    name: str
    payload: bytes
    sent_at: datetime
    given_to: str
    start: Dispatched | None = None
    """How a run begins if this is its first signal. One that was sent to a run's id has none."""


class Taking(NamedTuple):
    step_run: StepRun
    taken: Sequence[Mail]
    at: datetime


def next_taking(run: Run, oldest: Mapping[str, Mail], heard_until: datetime) -> Taking | None:
    """The wait that mail ends, if nothing else comes before that in the run's order of things.

    `oldest` has each name's next signal, in the order in which they were accepted.
    """
    takings, order = [], {name: at for at, name in enumerate(oldest)}
    for step_run, names, needed in mail.waits(run):
        taken = [each for name, each in oldest.items() if name in names][:needed]
        if len(taken) == needed:
            takings.append(Taking(step_run, taken, max(_arrival(run, each) for each in taken)))
    first = min(takings, key=lambda taking: order[taking.taken[-1].name], default=None)
    is_next = first and first.at <= min(timeline.next_due(run) or heard_until, heard_until)
    return first if is_next else None


def take(run: Run, taking: Taking) -> None:
    """Mail enters the run only as it is used, so none is left there for the next run to miss."""
    step_run = taking.step_run
    try:
        run.progress.budget.admit_transition()
    except BudgetExceededError as error:
        progression.exceed(run, step_run.step.name, error)
        return
    for each in taking.taken:
        run.record(
            Signaled,
            name=each.name,
            encoded_payload=each.payload,
            nonce=0,
            session_token=each.token,
            given_to=each.given_to,
            sent_at=_arrival(run, each),
        )
    progression.advance_step(run, step_run, timeline.ending_as_of(run, step_run, taking.at))


def refuse(run: Run, refused: Mail, reason: str) -> None:
    """Its sender can no longer be told, other than through its receipt."""
    fields = {"token": refused.token, "given_to": refused.given_to}
    run.record(SignalRefused, name=refused.name, reason=reason, **fields)


def passes_mail_on(run: Run) -> bool:
    """Whether a run that has ended leaves what is unread to another."""
    tie = run.progress.session
    is_done = run.status in (Status.COMPLETED, Status.FAILED) and not mail.is_stopped(run)
    return bool(is_done and tie and tie.has_read and not tie.has_left)


def stop_with(run: Run, descendant: Run) -> bool:
    """If this run's tree or shared budget stopped that one, the next run would be a way round."""
    cause = descendant.progress.failure
    if cause and cause.owner in (run.id, *run.progress.origin.shared_budgets):
        run.record(SessionStopped, cause=cause)
    return mail.is_stopped(run)


def hand_over(run: Run, successor_id: str) -> None:
    run.record(SessionLeft, successor_id=successor_id)


def end(run: Run) -> None:
    """Its run may still have to clean up, and does that with the key already free."""
    if mail.holds_session(run):
        run.record(SessionLeft)
        if not run.has_ended:
            controls.cancel(run, "Its session was ended.")


def stop_of(run: Run, unit: CostUnit) -> BudgetExceededError:
    """What senders and waiters are told while a budget has the session's run stopped."""
    failure, tie = mail.budget_stop(run), run.progress.session
    assert failure is not None
    assert tie is not None
    figures = failure.limit or "", failure.allowed or 0, failure.needed or 0, failure.owner
    error = BudgetExceededError(*figures)
    message = f"The session {tie.key!r} is stopped. {unit.reworded(failure.message)}"
    if run.progress.was_compensated:
        message += " It has undone its steps, so it cannot be continued. End the session."
    error.args = (message,)
    return error


def taken_by_another(run: Run, holder_id: str, verb: str) -> RunStateError:
    assert run.progress.session is not None
    return RunStateError(
        f"Run {run.id} cannot be {verb}: its session {run.progress.session.key!r} "
        f"now belongs to run {holder_id}."
    )


def _arrival(run: Run, arrived: Mail) -> datetime:
    return min(arrived.sent_at, run.now)
