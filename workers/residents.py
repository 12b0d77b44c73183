"""The runs that a worker has in hand, and the bounded cache of those that it had lately."""

from dataclasses import dataclass, field

from ..domain.visit import Visit
from ..infrastructure.runs import Tracked
from .attempt import Attempt
from .code.execution import Execution
from .invocations import Invocation, StepInvocation
from .reports import Report

_MAX_CACHED_RUNS = 1000
_MAX_CACHED_BYTES = 64 * 2**20
_CONFLICTS_BEFORE_DISTRUST = 8


@dataclass(slots=True, eq=False)
class Resident:
    id: str
    tracked: Tracked | None = None
    is_stale: bool = True
    """Others may have added events, so the run is caught up before the next decision."""
    backup: Tracked | None = None
    execution: Execution | None = None
    latest_invocation: tuple[int, Invocation] | None = None

    attempts: dict[int, Attempt] = field(default_factory=dict)
    """By token: those whose handlers have not returned."""
    unlaunched: list[Attempt] = field(default_factory=list)
    reports: list[Report] = field(default_factory=list)
    claimed: set[str] = field(default_factory=set)
    share: int = 0
    """The slots that its own handlers have just freed, or that were claimed for it."""

    conflicts: int = 0
    is_contended: bool = False
    streak: int = 0
    streak_began_at: float = 0.0

    def invocation(self, visit: Visit) -> Invocation:
        if self.execution:
            return self.execution.invocation(visit.number)
        if not self.latest_invocation or self.latest_invocation[0] != visit.number:
            self.latest_invocation = visit.number, StepInvocation(visit)
        return self.latest_invocation[1]

    def roll_back(self) -> None:
        """Forget the decisions that were not committed."""
        self.tracked = self.backup if self.conflicts < _CONFLICTS_BEFORE_DISTRUST else None
        self.backup, self.is_stale = None, True
        if self.execution:
            self.execution.roll_back()

    def drop_execution(self) -> None:
        if self.execution:
            self.execution.close()
        self.execution = None


class Residents:
    def __init__(self) -> None:
        self.in_hand: dict[str, Resident] = {}
        self._cached: dict[str, tuple[Resident, int]] = {}
        self._cached_bytes = 0

    def take(self, run_id: str) -> Resident:
        if run_id not in self.in_hand:
            resident, size = self._cached.pop(run_id, (Resident(run_id), 0))
            self._cached_bytes -= size
            self.in_hand[run_id], resident.is_stale = resident, True
        return self.in_hand[run_id]

    def release(self, resident: Resident) -> None:
        del self.in_hand[resident.id]
        resident.latest_invocation = None
        resident.streak, resident.is_contended, tracked = 0, False, resident.tracked
        if tracked is None or tracked.run.has_ended:
            resident.drop_execution()
            return
        size = tracked.run.progress.state.size + tracked.weight + tracked.snapshot_size
        self._cached[resident.id] = resident, size
        self._cached_bytes += size
        while len(self._cached) > _MAX_CACHED_RUNS or self._cached_bytes > _MAX_CACHED_BYTES:
            self._evict()

    def forget_cached(self) -> None:
        while self._cached:
            self._evict()

    def _evict(self) -> None:
        resident, size = self._cached.pop(next(iter(self._cached)))
        self._cached_bytes -= size
        resident.drop_execution()
