"""Replaying a run, and noting on the way all that its final state no longer shows."""

from collections import Counter
from collections.abc import Iterator
from typing import Self

from eventsourcing.domain import OriginatorVersionError

from ...domain import gauges, meters
from ...domain.budget import TREE_LIMITS
from ...domain.errors import WorkflowNotFoundError
from ...domain.events.base import Event, RunEvent, StepOpener
from ...domain.events.lifecycle import Dispatched
from ...domain.events.tasks import AttemptStarted
from ...domain.meters import Amounts
from ...domain.run import Run
from ...domain.tallies import Tallies, Trail
from .. import projections
from ..mapper import DamagedStreamError
from ..projections import Footprint
from ..store import Shelf
from ..writes import Row, Write
from . import reading


class Replay:
    def __init__(self, shelf: Shelf, first: Event, now: float) -> None:
        if not isinstance(first, Dispatched) or first.version != 1:
            raise DamagedStreamError(first.originator_id, 1, "it is missing")
        try:
            definition = shelf.definition(first.definition_hash)
        except (WorkflowNotFoundError, DamagedStreamError) as error:
            raise DamagedStreamError(first.originator_id, 1, error) from error
        self.run = Run.begin(first, definition)
        self.trail = Trail.before(first, definition)
        self.tallies = Tallies()
        self.cancellations: list[Row] = []
        self.permits: list[Row] = []
        """The starts that are still inside a rate limit's window."""
        self._now = now
        self._spent_by_minute = Counter[int]()
        self._footprint: Footprint | None = None
        self.trail.follow(first, self.tallies)

    @classmethod
    def of(cls, shelf: Shelf, run_id: str, now: float) -> Self | None:
        events = (entry.event(shelf.reader) for entry in reading.stream(shelf.reader, run_id))
        if (first := next(events, None)) is None:
            return None
        replay = cls(shelf, first, now)
        for event in events:
            replay.fold(event)
        return replay

    def fold(self, event: Event) -> None:
        run, cost_before = self.run, self.own_cost_units
        try:
            if not isinstance(event, RunEvent):
                raise TypeError(event.type)
            run.fold(event)
        except (OriginatorVersionError, LookupError, AttributeError, TypeError) as error:
            cause = f"it does not follow from the events before it ({error!r})"
            raise DamagedStreamError(run.id, event.version, cause) from error
        self.trail.follow(event, self.tallies)
        if cost := self.own_cost_units - cost_before:
            self._spent_by_minute[int(event.timestamp.timestamp()) // 60 * 60] += cost
        if run.progress.budget.started_workflows:
            self._note_cancellations()
        if run.is_metered and event.version > self.trail.copied_up_to:
            self._note_permit(event)

    @property
    def own_cost_units(self) -> int:
        progress = self.run.progress
        return progress.origin.lineage.own_usage(progress.budget.cost_units, 0)[0]

    def draws(self) -> Iterator[tuple[str, int, Amounts]]:
        """What it has on each meter. A shared budget may have periods, so there the time counts."""
        for name, share in gauges.shares(self.run).items():
            if meters.kind_and_owner(name)[0] == meters.SHARED:
                yield from ((name, at, Amounts(cost)) for at, cost in self._spent_by_minute.items())
                yield name, 0, share._replace(spent=0)
            else:
                yield name, 0, share

    def ceilings(self) -> dict[str, int]:
        limits = self.run.progress.budget.limits
        return {meters.meter(n, self.run.id): limits[n] for n in TREE_LIMITS if n in limits}

    def _note_cancellations(self) -> None:
        before, self._footprint = self._footprint, Footprint.of(self.run)
        if before:
            projections.tell_others(write := Write(), self.run, before, self._footprint)
            at = {"at": self.run.modified_on.timestamp()}
            self.cancellations += [row | at for row in write.rows["cancellations"]]

    def _note_permit(self, event: RunEvent) -> None:
        progress = self.run.progress
        if isinstance(event, AttemptStarted):
            call = progress.visits[event.visit].call(event.index)
        elif isinstance(event, StepOpener) and event.started_by:
            call = progress.visits[progress.visit_count].call(0)
        else:
            return
        if (
            call.rate_limit
            and (until := event.timestamp.timestamp() + call.rate_limit[1]) > self._now
        ):
            meter = meters.group_gates(call)[-1].meter
            self.permits.append({"meter": meter, "expires_at": until, "count": 1})
