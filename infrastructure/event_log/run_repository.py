"""Loading runs from their streams, and turning their new events into a write."""

import json
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, field

from eventsourcing.persistence import EventStore

from ...domain.cached import cached_property
from ...domain.definitions.definition import Definition
from ...domain.errors import DamagedStreamError, DatabaseError, RunNotFoundError
from ...domain.events import replay
from ...domain.events.code import StartedOver
from ...domain.events.messages import Replied
from ...domain.model import Event
from ...domain.run.aggregate import Run, RunEvent
from ..database import wakeups
from ..database.base import Reader
from ..database.writes import Stored, Write
from ..projections import (
    hold_lines,
    meter_table,
    receipt_table,
    run_list,
    session_table,
    work_queue,
)
from ..projections.footprint import Footprint
from . import mapper, snapshots
from .sized_cache import SizedCache
from .snapshots import LastSnapshot

_EVENT_WEIGHT = 100  # Folding an event costs about as much as reading so many bytes of snapshot.
_MOST_WEIGHT_OF_A_QUICK_SNAPSHOT = 256 * 1024
_WITHOUT_SNAPSHOT = -1
_FEW_EVENTS = 1000
_MOST_BYTES_OF_A_SMALL_BODY = 64 * 1024
_FEWEST_PENDING_IN_A_CROWD = 16


@dataclass
class Tracked:
    """A run, and what the database holds for it. After a write is refused, load it again."""

    run: Run
    folded_weight: int = 0
    """Of all the events since it was loaded."""
    last_snapshot: LastSnapshot = field(default_factory=LastSnapshot)

    @property
    def weight(self) -> int:
        """Of the events since the last snapshot."""
        return max(self.folded_weight - self.last_snapshot.at_weight, 0)

    @property
    def snapshot_size(self) -> int:
        return self.last_snapshot.size

    @cached_property
    def stored(self) -> Footprint:
        return Footprint.of(self.run)

    @classmethod
    def new(cls, run: Run) -> "Tracked":
        tracked = cls(run)
        tracked.stored = Footprint()
        return tracked

    def edit(self) -> Run:
        """The run, to be changed by commands."""
        _ = self.stored
        return self.run

    def copy(self) -> "Tracked":
        return Tracked(self.run.copy(), self.folded_weight, self.last_snapshot)

    def save(
        self,
        write: Write,
        *,
        claimed: Collection[str] = (),
        lease_seconds: float = 0,
        turn: tuple[str, float] | None = None,
        before_long: Callable[[], object] = lambda: None,
    ) -> list[RunEvent]:
        """`before_long` is called ahead of many events, or of a large snapshot."""
        run, before = self.run, self.stored
        if len(events := run.collect_events()) > _FEW_EVENTS:
            before_long()
        after = self.stored = Footprint.of(run)
        write.expect(run.id, before.version, turn)
        work_queue.queue_work(write, run, before, after, claimed, lease_seconds)
        if events:
            for event in events:
                write.events.append(row := mapper.to_row(event))
                self.folded_weight += len(row.state) + _EVENT_WEIGHT
            run_list.summarise(write, run, before)
            work_queue.tell_others(write, run, before, after)
            if run.progress.discarded:
                _reset_streams(write, run)
            meter_table.charge(write, run, events, before, after)
            if before.waiting_holds or after.waiting_holds:
                hold_lines.keep_places(write, run, before, after)
        is_a_turn = False
        if (tie := run.progress.session) or run.definition.code:
            is_a_turn = receipt_table.project(write, run, events) and _is_a_turn(run, events)
            if tie:
                session_table.project(write, run, before.session, after.session)
        last = self.last_snapshot
        if events and last.is_outdated(run, self.folded_weight, is_eager=is_a_turn):
            if self.weight > _MOST_WEIGHT_OF_A_QUICK_SNAPSHOT:
                before_long()
            write.snapshots.append(snapshot := snapshots.take(run))
            last.note(run, snapshot, self.folded_weight)
        return events


class Runs:
    def __init__(
        self, reader: Reader, events: EventStore[str], definition: Callable[[str], Definition]
    ) -> None:
        self._reader = reader
        self._events = events
        self.find_definition = definition
        self.crowded = SizedCache[Tracked]()
        """Or each signal would cost its sender as much as all the unread ones before it."""

    def get(self, run_id: str, known: Tracked | None = None) -> Tracked:
        tracked, _ = self.find(run_id, known)
        if tracked is None:
            raise not_found(run_id)
        return tracked

    def find(self, run_id: str, known: Tracked | None = None) -> tuple[Tracked | None, bool]:
        """The run as its events have it, and whether the inbox holds commands for it."""
        rows, with_commands = self._fetch({run_id: known.run.version if known else 0})
        return self._fold(known, rows[run_id]), bool(with_commands)

    def recall(self, run_id: str) -> tuple[Tracked | None, bool]:
        """As `find`, but a crowded run is caught up from when this process last read it."""
        if kept := self.crowded.get(run_id):
            by_run, with_commands = self._fetch({run_id: kept.run.version - 1})
            rows, has_commands = sorted(by_run[run_id]), bool(with_commands)
            # It may have been purged since, and even imported again with another history.
            if rows and mapper.to_event(*rows[0]).timestamp == kept.run.modified_on:
                return self._keep(self._fold(kept.copy(), rows[1:])), has_commands
            self.crowded.pop(run_id)
        tracked, has_commands = self.find(run_id)
        return self._keep(tracked), has_commands

    def _keep(self, tracked: Tracked | None) -> Tracked | None:
        if tracked and _is_crowded(tracked.run):
            size = tracked.run.progress.state.size + tracked.weight + tracked.snapshot_size
            self.crowded.keep(tracked.run.id, tracked.copy(), size)
        elif tracked:
            self.crowded.pop(tracked.run.id)
        return tracked

    def get_many(self, known: dict[str, Tracked | None]) -> dict[str, Tracked | DatabaseError]:
        """Load the runs, or catch up those in hand, in one query. Damage stays with its run."""
        return self._fold_each(known, self._fetch(_versions(known))[0])

    def get_few(
        self, known: dict[str, Tracked | None]
    ) -> dict[str, Tracked | DatabaseError] | None:
        """The same if that is quick. None if there are many events to read, or a large one."""
        bounds = {"most_rows": _FEW_EVENTS, "most_bytes": _MOST_BYTES_OF_A_SMALL_BODY}
        rows = self._reader.fetch("load_few", after=json.dumps(_versions(known)), **bounds)
        if len(rows) == _FEW_EVENTS or any(row[3] is None and row[1] > 0 for row in rows):
            return None
        return self._fold_each(known, _sorted_out(rows)[0])

    def weigh(self, known: dict[str, Tracked | None]) -> dict[str, int]:
        """What loading each would cost, in bytes."""
        rows = self._reader.fetch("load_sizes", after=json.dumps(_versions(known)))
        return {run_id: size + count * _EVENT_WEIGHT for run_id, count, size in rows}

    def moved_on(self, versions: dict[str, int]) -> list[str]:
        """The runs that are no longer at these versions."""
        return [run for run, _ in self._reader.fetch("moved_on", versions=json.dumps(versions))]

    def newly_dispatched(self, firsts: Iterable[Stored]) -> dict[str, Tracked]:
        """The runs that have just these events. Damage is left for a full load to report."""
        found = {}
        for row in firsts:
            with suppress(DamagedStreamError):
                if tracked := self._fold(None, [row]):
                    found[row[0]] = tracked
        return found

    def replay(self, run_id: str, version: int | None) -> Run:
        """From the events alone."""
        return self.project(self.history(run_id, up_to=version))

    def history(self, run_id: str, after: int = 0, up_to: int | None = None) -> list[RunEvent]:
        stored = self._events.get(run_id, gt=after, lte=up_to)
        events = [event for event in stored if isinstance(event, RunEvent)]
        if not events and not after:
            raise not_found(run_id)
        return events

    def project(self, events: Iterable[Event], run: Run | None = None) -> Run:
        return replay.folded(events, self.find_definition, run)

    def _fetch(self, after: dict[str, int]) -> tuple[dict[str, list[Stored]], set[str]]:
        return _sorted_out(self._reader.fetch("load", after=json.dumps(after)))

    def _fold_each(
        self, known: dict[str, Tracked | None], rows: dict[str, list[Stored]]
    ) -> dict[str, Tracked | DatabaseError]:
        found: dict[str, Tracked | DatabaseError] = {}
        for run_id, held in known.items():
            try:
                if tracked := self._fold(held, rows[run_id]):
                    found[run_id] = tracked
            except DamagedStreamError as error:
                found[run_id] = error
        return found

    def _fold(self, held: Tracked | None, rows: list[Stored]) -> Tracked | None:
        if not rows:
            return held
        rows.sort()
        run, weight, last = (
            (held.run, held.folded_weight, held.last_snapshot)
            if held
            else (None, 0, LastSnapshot())
        )
        if rows[0][2].startswith(snapshots.PREFIX):
            snapshot = Stored(*rows.pop(0))
            if run := snapshots.restore(snapshot, self.find_definition):
                last.note(run, snapshot, weight)
            else:
                rows = sorted(
                    self._fetch({snapshot.stream_id: _WITHOUT_SNAPSHOT})[0][snapshot.stream_id]
                )
        events = [mapper.to_event(*row) for row in rows]
        if run is None and not (events and isinstance(events[0], RunEvent)):
            return None  # The stream is a setting's.
        run = self.project(events, run)
        run.progress.discarded.clear()  # The commits of these events have seen to them.
        weight += sum([len(row[3]) + _EVENT_WEIGHT for row in rows])
        return Tracked(run, weight, last)


def _is_a_turn(run: Run, events: list[RunEvent]) -> bool:
    """Whether it may well be loaded afresh after these. A session's senders never load its run."""
    kinds = {*map(type, events)}
    return StartedOver in kinds or (Replied in kinds and not run.progress.session)


def _is_crowded(run: Run) -> bool:
    progress = run.progress
    pending = len(progress.signals) + len(progress.signal_keys) + len(progress.step_runs)
    return pending >= _FEWEST_PENDING_IN_A_CROWD and not run.has_ended


def _versions(known: dict[str, Tracked | None]) -> dict[str, int]:
    return {run_id: held.run.version if held else 0 for run_id, held in known.items()}


def _sorted_out(rows: list[Stored]) -> tuple[dict[str, list[Stored]], set[str]]:
    """The rows of each run, and the runs that have commands in the inbox."""
    by_run, with_commands = defaultdict(list), set()
    for row in rows:
        if row[1] < 0:
            with_commands.add(row[0])
        else:
            by_run[row[0]].append(row)
    return by_run, with_commands


def _reset_streams(write: Write, run: Run) -> None:
    write.rows["discarded"].append({"id": run.id, "attempts": json.dumps(run.progress.discarded)})
    write.notices.add((wakeups.CHUNKS, run.id))
    run.progress.discarded.clear()


def not_found(run_id: str) -> RunNotFoundError:
    return RunNotFoundError(f"There is no run {run_id}.")
