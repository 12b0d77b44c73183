"""The runs that a worker has in hand, and the bounded cache of those that it had lately."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from ...domain.commands.attempts import Ticket
from ...domain.run.aggregate import Run
from ...domain.run.step_run import StepRun
from ...infrastructure.database.claims import NextMail
from ...infrastructure.event_log.run_repository import Tracked
from ...infrastructure.projections import lanes
from ..code.driver import Driver
from ..handlers.attempt import Attempt
from ..handlers.invocations import Invocation, StepInvocation
from ..handlers.placements import Request
from ..handlers.reports import Report
from .mail_reader import MailReader
from .outside_news import Patience

_MAX_CACHED_RUNS = 1000
_MAX_CACHED_BYTES = 64 * 2**20
_CONFLICTS_BEFORE_DISTRUST = 8

Abort = Callable[[Run], None]


@dataclass(slots=True, eq=False)
class CachedRun:
    id: str
    tracked: Tracked | None = None
    is_stale: bool = True
    """Others may have added events, so the run is caught up before the next decision."""
    backup: Tracked | None = None
    driver: Driver = field(default_factory=Driver)
    latest_invocation: tuple[int, Invocation] | None = None

    attempts: dict[int, Attempt] = field(default_factory=dict)
    """By token: those whose handlers have not returned."""
    opening: Sequence[Ticket] = ()
    """The attempts in its commit that has no verdict yet."""
    unlaunched: list[Attempt] = field(default_factory=list)
    reports: list[Report] = field(default_factory=list)
    waiting: dict[int, Request] = field(default_factory=dict)
    """Its holds that are in the waiting room, by the numbers of their waits."""
    claimed: set[str] = field(default_factory=set)
    share: int = 0
    """The slots that its own handlers have just freed, or that were claimed for it."""
    granted: int = 0
    """The slots that were claimed for it. They are its own, whoever else is waiting."""

    is_busy: bool = False
    """Its load, decision or commit is under way, or waits in line. No other can be begun."""
    charge: int = 0
    """The bytes that it counts for, if it is large."""
    is_slow: bool = False
    """Its last decision took long, on the engine's own thread."""
    is_heavy: bool = False
    """Its reports are too large for one write."""
    abort: Abort | None = None

    mail: MailReader | None = None
    next_mail: NextMail | None = None
    patience: Patience = field(default_factory=Patience)
    conflicts: int = 0
    is_contended: bool = False
    streak: int = 0
    streak_began_at: float = 0.0
    places_kept: int = 0

    def invocation(self, step_run: StepRun) -> Invocation:
        if execution := self.driver.execution:
            return execution.invocation(step_run.number)
        if not self.latest_invocation or self.latest_invocation[0] != step_run.number:
            self.latest_invocation = step_run.number, StepInvocation(step_run)
        return self.latest_invocation[1]

    def mail_reader(self) -> MailReader:
        """For one round of a session's run."""
        expects_mail = not self.mail or self.mail.expects_mail or lanes.MAIL in self.claimed
        claimed, self.next_mail = self.next_mail, None
        is_current = claimed and self.tracked and self.tracked.stored.version == claimed.version
        self.mail = MailReader(expects_mail, claimed if is_current else None)
        return self.mail

    def note(self, mail: NextMail) -> None:
        """It came with the claim, and may show that there is nothing to load."""
        self.next_mail = mail
        if self.tracked and not (self.is_busy or self.attempts):
            self.is_stale = self.tracked.run.version != mail.version

    def roll_back(self) -> None:
        """Forget the decisions that were not committed."""
        self.tracked = self.backup if self.conflicts < _CONFLICTS_BEFORE_DISTRUST else None
        self.backup, self.is_stale = None, True
        self.driver.roll_back()


class RunCache:
    def __init__(self) -> None:
        self.in_hand: dict[str, CachedRun] = {}
        self.to_unwind: deque[Driver] = deque()
        self._idle: dict[str, tuple[CachedRun, int]] = {}
        self._idle_bytes = 0

    def take(self, run_id: str) -> CachedRun:
        if run_id not in self.in_hand:
            cached, size = self._idle.pop(run_id, (CachedRun(run_id), 0))
            self._idle_bytes -= size
            self.in_hand[run_id], cached.is_stale = cached, True
        return self.in_hand[run_id]

    def release(self, cached: CachedRun) -> None:
        del self.in_hand[cached.id]
        cached.latest_invocation = None
        cached.streak, cached.is_contended, tracked = 0, False, cached.tracked
        if tracked is None or tracked.run.has_ended:
            self.drop_function(cached)
            return
        size = tracked.run.progress.state.size + tracked.weight + tracked.snapshot_size
        if execution := cached.driver.execution:
            size += execution.results.size
        self._idle[cached.id] = cached, size
        self._idle_bytes += size
        while len(self._idle) > _MAX_CACHED_RUNS or self._idle_bytes > _MAX_CACHED_BYTES:
            self._evict()

    def drop_function(self, cached: CachedRun) -> None:
        """Unwinding runs the user's `finally` blocks, so it waits for the end of the round."""
        if cached.driver.execution:
            self.to_unwind.append(cached.driver)
            cached.driver = Driver()

    def forget_idle(self) -> None:
        while self._idle:
            self._evict()

    def _evict(self) -> None:
        cached, size = self._idle.pop(next(iter(self._idle)))
        self._idle_bytes -= size
        self.drop_function(cached)
