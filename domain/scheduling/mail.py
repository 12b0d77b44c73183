"""A session's signals wait in its mailbox, outside its run, until a wait takes them.

So however many there are, they cost the run nothing, and the next run finds them where they were.
"""

from typing import NamedTuple

from ..definitions.steps.signals import SignalWait, WaitForDecision
from ..failure import Failure
from ..run.aggregate import Run
from ..run.step_run import StepRun


class MailWait(NamedTuple):
    """An open wait that the mailbox could end, with the oldest signal of `needed` of the names."""

    step_run: StepRun
    names: tuple[str, ...]
    needed: int


def holds_session(run: Run) -> bool:
    """A run that a budget stopped keeps it, or the next signal would be a way round the limit."""
    tie = run.progress.session
    return bool(tie and not tie.has_left and (not run.has_ended or is_stopped(run)))


def is_reached_by_mail(run: Run) -> bool:
    """Signals to its id join its session's, unless it is cleaning up after the session's end."""
    tie = run.progress.session
    return bool(tie and (run.has_ended or not tie.has_left))


def is_stopped(run: Run) -> bool:
    return budget_stop(run) is not None


def budget_stop(run: Run) -> Failure | None:
    """Its own failure, or that of the child that it failed with."""
    progress = run.progress
    if not (run.has_ended and progress.failure):
        return None
    if progress.failure.kind == "budget_exceeded":
        return progress.failure
    child = progress.session and progress.session.stopped_child
    return child[1] if child and child[0] == progress.ended_at else None


def waits(run: Run) -> list[MailWait]:
    """Oldest first."""
    progress, found = run.progress, list[MailWait]()
    if not (progress.session and holds_session(run) and run.is_active):
        return found
    for step_run in progress.step_runs.awaiting_signals():
        step = step_run.step
        if isinstance(step, SignalWait) and not isinstance(step, WaitForDecision):
            names = tuple(name for name in step.signal_names() if name not in progress.signals)
            needed = step.signals_needed() - len(step.signal_names()) + len(names)
            if needed > 0:
                found.append(MailWait(step_run, names, needed))
    return found
