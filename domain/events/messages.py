"""What becomes of a signal whose sender may be waiting to hear, and of a run's session."""

from ..failure import Failure
from ..run.aggregate import Run, RunEvent
from .base import Encoded, StepEvent


class SignalTaken(StepEvent):
    """It comes just before the end of a `receive`, or of any wait in a session's run."""

    token: str
    after_visit: int
    """How many steps the run had asked for. Later ones may be for this signal."""
    expects_reply: bool = False

    def apply(self, run: Run) -> None:
        if tie := run.progress.session:
            unanswered = tie.unanswered + self.expects_reply
            run.progress.session = tie._replace(has_read=True, unanswered=unanswered)


class Replied(RunEvent):
    """It is no transition, and leaves the news unread, as `StatePublished` does."""

    token: str
    value: Encoded
    last_visit: int
    """How many steps the function had asked for."""

    def apply(self, run: Run) -> None:
        if tie := run.progress.session:
            run.progress.session = tie._replace(unanswered=tie.unanswered - 1)


class SessionStopped(RunEvent):
    """The run has failed with a child, which a budget of this run's stopped."""

    cause: Failure

    def apply(self, run: Run) -> None:
        if tie := run.progress.session:
            run.progress.session = tie._replace(stopped_child=(run.progress.ended_at, self.cause))


class SessionLeft(RunEvent):
    """The session was ended, or has gone on in the next run. This run can never have it again."""

    successor_id: str | None = None

    def apply(self, run: Run) -> None:
        if tie := run.progress.session:
            run.progress.session = tie._replace(has_left=True, successor_id=self.successor_id)
