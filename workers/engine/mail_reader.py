"""Bringing a session's signals from its mailbox to the waits of its run."""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime

from ...application.registry import signal_models
from ...application.runtime import Runtime
from ...domain.commands import sessions
from ...domain.commands.sessions import Mail
from ...domain.errors import PayloadError
from ...domain.run.aggregate import Run
from ...domain.run.step_run import StepRun
from ...domain.scheduling import mail, timeline
from ...infrastructure.commit.writer import LARGE_BYTES
from ...infrastructure.database.claims import NextMail
from ...infrastructure.inbox import mailbox
from ...infrastructure.inbox.mailbox import Queued


@dataclass(slots=True)
class MailReader:
    """For one round. Not looking is safe: a commit that leaves a wait with mail makes due work."""

    expects_mail: bool
    _claimed: NextMail | None = None
    _taken: dict[str, int] = field(default_factory=dict)
    """By name: the number of the last one that this round took, which is still in the mailbox."""
    _taken_bytes: int = 0

    @property
    def is_full(self) -> bool:
        """Whether the rest is for another round, so that this one's commit stays small."""
        return self._taken_bytes >= LARGE_BYTES

    def read(
        self, run: Run, runtime: Runtime, heard_until: datetime, before_long: Callable[[], object]
    ) -> bool:
        """End one wait, or refuse what would have. Returns whether anything was recorded."""
        tie, waits = run.progress.session, [] if run.progress.unread_since else mail.waits(run)
        if not (tie and waits and (self.expects_mail or timeline.next_due(run))):
            return False
        after = {name: self._taken.get(name, 0) for wait in waits for name in wait.names}
        found = {q.mail.name: q for q in self._oldest(runtime, tie.id, after, before_long)}
        self.expects_mail = any(not each.is_last for each in found.values())
        oldest = {name: queued.mail for name, queued in found.items()}
        if not (taking := sessions.next_taking(run, oldest, heard_until)):
            self.expects_mail = bool(found)
            return False
        refused = [
            each for each in taking.taken if _refuse_misfit(run, taking.step_run, each, runtime)
        ]
        if not refused:
            sessions.take(run, taking)
        for each in refused or taking.taken:
            self._taken[each.name] = found[each.name].number
            self._taken_bytes += len(each.payload)
        return True

    def _oldest(
        self,
        runtime: Runtime,
        session_id: str,
        after: dict[str, int],
        before_long: Callable[[], object],
    ) -> list[Queued]:
        claimed, self._claimed = self._claimed, None
        if claimed:
            first = mailbox.unpacked(session_id, claimed.body)
            if after.keys() == {first.name}:
                return [Queued(claimed.number, first, claimed.is_last)]
        return mailbox.oldest_by_name(runtime.database, session_id, after, before_long)


def _refuse_misfit(run: Run, step_run: StepRun, arrived: Mail, runtime: Runtime) -> bool:
    """One bad payload must not end a conversation."""
    try:
        signal_models.check_against(
            [step_run.step], run.definition.name, arrived.name, arrived.payload, runtime.registry
        )
    except PayloadError as misfit:
        sessions.refuse(run, arrived, str(misfit))
        return True
    return False
