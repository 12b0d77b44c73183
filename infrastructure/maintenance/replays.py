"""Replaying a run, and noting on the way all that its final state no longer shows."""

from collections import Counter, deque
from collections.abc import Iterable, Iterator
from itertools import takewhile
from math import inf
from typing import Self

from ...domain.budgets import meters
from ...domain.budgets.budget import TREE_LIMITS
from ...domain.budgets.meters import Amounts
from ...domain.errors import DamagedStreamError, WorkflowNotFoundError
from ...domain.events import replay
from ...domain.events.base import StepOpener
from ...domain.events.copies import Imported, begins_a_course
from ...domain.events.lifecycle import Dispatched
from ...domain.events.settings import PurgedCourse
from ...domain.events.tasks import AttemptStarted, ChargeCorrected
from ...domain.model import Event
from ...domain.run import meter_readings
from ...domain.run.aggregate import RunEvent
from ...domain.values import ids
from ..database.writes import Row, Write
from ..event_log import paging
from ..event_log.reader import LogReader
from ..ledger.postings import Book
from ..projections import receipt_table, run_list, work_queue
from ..projections.footprint import Footprint
from ..statistics.tallies import Tallies
from ..statistics.trails import Trail


class Replay:
    def __init__(
        self,
        find_definition: replay.FindDefinition,
        first: Event,
        rest: Iterable[Event],
        now: float,
    ) -> None:
        """It has been through the first event. Iterating takes it through the rest."""
        if not isinstance(first, Dispatched) or first.version != 1:
            raise DamagedStreamError(first.originator_id, 1, "it is missing")
        try:
            definition = find_definition(first.definition_hash)
        except (WorkflowNotFoundError, DamagedStreamError) as error:
            raise DamagedStreamError(first.originator_id, 1, error) from error
        self.run = first.begin(definition)
        self._folds = replay.folds(rest, find_definition, self.run)
        self.trail = Trail.before(first, definition)
        self.tallies = Tallies()
        self.book = Book()
        self.budget_tags = run_list.budget_tags(first)
        self.receipts: dict[str, Row] = {}
        self.cancellations: list[Row] = []
        self.permits: list[Row] = []
        """The starts that are still inside a rate limit's window."""
        self.courses: list[PurgedCourse] = []
        self._now = now
        self._spent_by_minute = Counter[int]()
        self._unmetered = Counter[tuple[str, int]]()
        self._footprint: Footprint | None = None
        self.trail.follow(first, self.tallies, self.book)

    @classmethod
    def of(cls, log: LogReader, run_id: str, now: float, up_to: float = inf) -> Self | None:
        """`up_to` is a position in the log."""
        entries = takewhile(
            lambda entry: entry.position <= up_to, paging.stream(log.reader, run_id)
        )
        return cls.of_entries(log, entries, now)

    @classmethod
    def of_entries(cls, log: LogReader, entries: Iterable[paging.Entry], now: float) -> Self | None:
        events = (entry.event(log.reader) for entry in entries)
        if (first := next(events, None)) is None:
            return None
        deque(whole := cls(log.definition, first, events, now), maxlen=0)
        return whole

    def __iter__(self) -> Iterator[RunEvent]:
        cost = self.own_cost_units
        for event, _ in self._folds:
            cost_before, cost = cost, self.own_cost_units
            self._note(event, cost - cost_before)
            yield event

    @property
    def own_cost_units(self) -> int:
        return meter_readings.own_usage(self.run)[0]

    def meter_shares(self) -> Iterator[tuple[str, int, Amounts]]:
        """What it has on each meter. A shared budget may have periods, so there the time counts."""
        for name, share in meter_readings.shares(self.run).items():
            if meters.kind_and_owner(name)[0] == meters.SHARED:
                for at, cost in self._spent_by_minute.items():
                    yield name, at, Amounts(cost - self._unmetered[name, at])
                yield name, 0, share._replace(spent=0)
            else:
                yield name, 0, share

    def ceilings(self) -> dict[str, int]:
        limits = self.run.progress.budget.limits
        return {meters.meter(n, self.run.id): limits[n] for n in TREE_LIMITS if n in limits}

    def _note(self, event: RunEvent, cost: int) -> None:
        run = self.run
        self.trail.follow(event, self.tallies, self.book)
        receipt_table.note(self.receipts, run, event)
        if begins_a_course(event):
            at = ids.to_microseconds(event.timestamp)
            self.courses.append(PurgedCourse(event.version, at, isinstance(event, Imported), 0))
        if self.courses:
            self.courses[-1] = self.courses[-1]._replace(last_version=event.version)
        if cost:
            self._spent_by_minute[minute := int(event.timestamp.timestamp()) // 60 * 60] += cost
            for name in event.closed_budgets if isinstance(event, ChargeCorrected) else ():
                self._unmetered[meters.meter(meters.SHARED, name), minute] += cost
        if run.progress.budget.started_workflows:
            self._note_cancellations()
        if run.is_metered and event.version > self.trail.copied_up_to:
            self._note_permit(event)

    def _note_cancellations(self) -> None:
        before, self._footprint = self._footprint, Footprint.of(self.run)
        if before:
            work_queue.tell_others(write := Write(), self.run, before, self._footprint)
            at = {"at": self.run.modified_on.timestamp()}
            self.cancellations += [row | at for row in write.rows["cancellations"]]

    def _note_permit(self, event: RunEvent) -> None:
        progress = self.run.progress
        if isinstance(event, AttemptStarted):
            call = progress.step_runs[event.visit].call(event.index)
        elif isinstance(event, StepOpener) and event.started_by:
            call = progress.step_runs[progress.step_run_count].call(0)
        else:
            return
        for meter, until in call.permits(progress.origin.routing.tenant, event.timestamp).items():
            if until > self._now:
                self.permits.append({"meter": meter, "expires_at": until, "count": 1})
