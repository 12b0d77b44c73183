"""Comparing each stream's rows with a replay of its events.

The log and the tables are read side by side in the order of the streams' ids, so memory holds one
run at a time.
"""

import heapq
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from itertools import chain, groupby
from operator import itemgetter
from typing import Any

from ....domain.arguments import MAX_COUNT
from ....domain.budgets import meters
from ....domain.errors import DamagedStreamError
from ....domain.events.budgets import BudgetTemplateSet, BudgetToppedUp
from ....domain.events.settings import PurgeReversed, SharedBudgetSet, Tombstone, TombstonesMerged
from ....domain.model import Event
from ....domain.run.aggregate import Run, RunEvent
from ....domain.scheduling.due_work import CHORE
from ....domain.status import Status
from ....domain.values import ids
from ...database.sql import plain
from ...database.writes import Row, Stored, Write
from ...event_log import snapshots
from ...event_log.paging import Entry
from ...event_log.reader import LogReader
from ...inbox import inbox_commands
from ...ledger import purged
from ...ledger.postings import Book
from ...projections import lanes, settings, stopped_runs
from ...projections.footprint import Footprint
from ...statistics import counting
from ...statistics.tallies import Tallies, from_rows
from .. import budget_periods
from ..reading import Moment, read
from ..replays import Replay
from . import mailboxes, rows
from .findings import LOG, Difference, Finding, unlike
from .totals import Totals

Progress = Callable[[int, int], object]
"""Is told how many events have been read, and how many there are."""

Sections = defaultdict[str, list[Row]]

_EVENTS_PER_REPORT = 500


class Streams:
    """Going through their findings adds each stream to the totals."""

    def __init__(self, moment: Moment, totals: Totals, left_out: Collection[str] = ()) -> None:
        self._left_out = left_out
        self._moment = moment
        self._totals = totals
        self._log = LogReader(moment)
        self._leases = dict(read(moment, "worker_leases"))

    def findings(self, progress: Progress = lambda done, total: None) -> Iterator[Finding]:
        sources = [*map(self._stored, rows.TABLES), self._commands(), self._entries(progress)]
        for stream_id, items in groupby(heapq.merge(*sources, key=itemgetter(0)), itemgetter(0)):
            if stream_id in self._left_out:
                continue
            stored, entries = _parted(items)
            try:
                yield from filter(lambda f: f.differences, self._stream(stream_id, stored, entries))
            except DamagedStreamError as error:
                self._totals.is_partial = True
                self._totals.books.take_on_trust(stored["charges"])
                yield Finding(None, [Difference(LOG, stream_id, str(error))])

    def _stored(self, section: str) -> Iterator[tuple[str, str, Row]]:
        if section == "paused_queues":
            queues = [queue for (queue,) in self._moment.fetch("paused_queues")]
            found: Any = sorted((ids.stream_id("queue", queue), queue) for queue in queues)
        else:
            found = self._moment.rows(f"stored.{section}")
        table = rows.TABLES[section]
        for stream_id, *values in found:
            row = dict(zip(table.key + table.others, map(plain, values), strict=True))
            yield stream_id, section, row

    def _commands(self) -> Iterator[tuple[str, str, Row]]:
        for stream_id, number in self._moment.rows("inbox"):
            yield stream_id, "inbox", inbox_commands.due_work(stream_id, number)

    def _entries(self, progress: Progress) -> Iterator[tuple[str, str, Entry]]:
        ((total,),) = read(self._moment, "event_count")
        for done, row in enumerate(self._moment.rows("all_events")):
            if done % _EVENTS_PER_REPORT == 0:
                progress(done, total)
            yield row[0], LOG, Entry(*row)
        progress(total, total)

    def _stream(self, stream_id: str, stored: Sections, entries: Iterator[Entry]) -> list[Finding]:
        for_commands = {command["slot"] for command in stored["inbox"]}
        slots = {row["slot"] for row in stored["work"]}
        stored["work"] = [row for row in stored["work"] if row["slot"] not in for_commands]
        lost = [command for command in stored["inbox"] if command["slot"] not in slots]
        first, due, version = next(entries, None), Sections(list), 0
        if first is None:
            # A dispatch takes its key at once.
            due["keys"] = stored["keys"] if for_commands else []
        elif isinstance(event := first.event(self._moment), RunEvent):
            return self._run(event, first.position, entries, stored, lost)
        else:
            version = self._other(event, first.position, entries, due)
        due["work"] += lost
        return [rows.compare(stream_id, version, stored, due, self._moment.now)]

    def _run(
        self,
        first: RunEvent,
        position: int,
        entries: Iterator[Entry],
        stored: Sections,
        for_commands: list[Row],
    ) -> list[Finding]:
        tallied, now = self._moment.positions.tallied, self._moment.now
        recount_end = self._moment.recount_end
        followed = (Book(), list[Row]()) if position > tallied else None
        has_budget_tags = position <= tallied and not self._moment.is_behind
        tallies = Tallies() if position > max(tallied, recount_end) else None
        if tallied < position <= recount_end:
            stored["trails"] = []  # That of the earlier release stays until the recount comes by.

        def events() -> Iterator[Event]:
            """The sums are taken just before the first event that they have yet to count."""
            nonlocal position, followed, tallies
            for entry in entries:
                position = entry.position
                if followed is None and position > tallied:
                    followed = _followed(replay)
                if tallies is None and position > max(tallied, recount_end):
                    tallies = replay.tallies.copy()
                yield entry.event(self._moment)

        replay = Replay(self._log.definition, first, events(), now)
        run, sound_snapshots = replay.run, self._sound(stored["snapshots"], replay.run)
        for _ in replay:
            sound_snapshots += self._sound(stored["snapshots"], run)
        book, trails = followed or _followed(replay)

        self._totals.add_tallies(replay.tallies if tallies is None else tallies)
        self._add_to_totals(replay, position, stored)
        due = rows.of_run(run, now, self._leases) | {
            "trails": trails,
            "receipts": [*replay.receipts.values()],
            "charges": self._enter(book),
            "snapshots": sound_snapshots,
            "watches": stored["watches"],  # One too many does no harm.
        }
        if has_budget_tags:
            due["tags"] = due.get("tags", []) + replay.budget_tags
        for_mail = mailboxes.missing_work(self._moment, run, stored["work"])
        due["work"] = due.get("work", []) + for_mail + for_commands
        _set_aside(stored, due, run, is_behind=self._moment.is_behind)
        finding = rows.compare(run.id, run.version, stored, due, now)
        if finding.sections.keys() & {"charges", "stray_charges"}:
            finding.sections["followed"].append({"id": run.id, "position": tallied})
        return [finding, _trail_against_run(replay), _balance(replay)]

    def _enter(self, book: Book) -> list[Row]:
        """Add it to the totals, and give the blocks that its stream should have."""
        if self._moment.is_behind:
            return []
        self._totals.books.add(book)
        return book.blocks()

    def _sound(self, stored: list[Row], run: Run) -> list[Row]:
        """A snapshot that cannot be read is sound too, since it is passed over."""
        if not stored or stored[0]["version"] != run.version:
            return []
        snapshot = Stored(run.id, *read(self._moment, "snapshot", id=run.id)[0])
        restored = snapshots.restore(snapshot, self._log.definition)
        return stored if restored is None or restored.progress == run.progress else []

    def _add_to_totals(self, replay: Replay, position: int, stored: Sections) -> None:
        run, totals = replay.run, self._totals
        totals.add("shares", [(name, at, *amounts) for name, at, amounts in replay.meter_shares()])
        for meter, ceiling in replay.ceilings().items():
            totals.add_ceiling(meter, ceiling, position)
        totals.permits += replay.permits
        totals.add("cancellations", replay.cancellations)

        notes = [row["slot"] for row in stored["work"] if rows.is_note(row)]
        is_warned = any(slot.startswith(lanes.CANCEL) for slot in notes)
        is_warned = is_warned or run.progress.phase is not Status.RUNNING
        since = None if is_warned else run.modified_on.timestamp()
        totals.add("runs", [(run.id, run.progress.origin.parent_id, run.has_ended, since)])
        if not run.has_ended:
            waits = Footprint.of(run).child_waits.values()
            undecided = [wait for wait in waits if not wait.step.is_decided(wait)]
            awaited = {run_id for wait in undecided for run_id in wait.awaited_ids()}
            awaited -= {lanes.subject(slot) for slot in notes if slot.startswith(lanes.CHILD_ENDED)}
            watched = {row["run_id"] for row in stored["watches"]}
            totals.add("waits", [(run_id, run.id, run_id in watched) for run_id in awaited])

    def _other(self, event: Event, position: int, entries: Iterator[Entry], due: Sections) -> int:
        """A stream that is not a run's. Returns its version."""
        if isinstance(event, Tombstone | PurgeReversed):
            self._tombstone(event, position, due)
        elif isinstance(event, BudgetToppedUp):
            meter = meters.meter(meters.SHARED, event.name)
            self._totals.add("top_ups", [(meter, event.timestamp.timestamp(), event.cost_units)])
        budgets: list[budget_periods.Setting] = []
        if isinstance(event, SharedBudgetSet):
            budgets += self._totals.templates.followed_before(event)
        write = Write()
        for latest in chain([event], (entry.event(self._moment) for entry in entries)):
            if isinstance(latest, SharedBudgetSet):
                budgets.append(latest)
            elif isinstance(latest, BudgetTemplateSet):  # They all share this stream.
                settings.project(write, latest)
        settings.project(write, latest)
        due.update(work=write.rows["work"], paused_queues=write.rows["paused_queues"])
        for row in {row["meter"]: row for row in write.rows["ceilings"]}.values():
            period = budget_periods.window(budgets, self._moment.now) if budgets else {}
            self._totals.add_ceiling(position=position, **row | period)
        return latest.version

    def _tombstone(self, event: Tombstone | PurgeReversed, position: int, due: Sections) -> None:
        is_counted = position <= self._moment.positions.tallied or not purged.is_followed(event)
        self._totals.add("shares", [(*spent, 0, 0) for spent in event.spent])
        if is_counted and not self._moment.is_behind:
            due.update(
                charges=self._enter(purged.book_of(event)), tombstones=purged.index_rows(event)
            )
        if is_counted or isinstance(event, Tombstone):
            self._totals.add_tallies(from_rows(event.tallies))
        # A merge comes late in the log, but its ceilings are older than a run's that is back.
        said_at = position - MAX_COUNT if isinstance(event, TombstonesMerged) else position
        for meter, ceiling in event.ceilings.items() if isinstance(event, Tombstone) else ():
            self._totals.add_ceiling(meter, ceiling, said_at)


def _parted(items: Iterator[tuple[str, str, Any]]) -> tuple[Sections, Iterator[Entry]]:
    """A stream's stored rows come first. Its events follow, and are left to be read one by one."""
    stored = Sections(list)
    for _, section, row in items:
        if section == LOG:
            return stored, chain([row], (item[2] for item in items))
        stored[section].append(row)
    return stored, iter(())


def _set_aside(stored: Sections, due: dict[str, list[Row]], run: Run, *, is_behind: bool) -> None:
    """Take out of a run's stored rows what is sound though the log does not give it."""
    stored["work"] = [row for row in stored["work"] if not rows.is_note(row)]
    if is_behind or any(row["meter"] == stopped_runs.UNKNOWN for row in stored["stopped_runs"]):
        due["stopped_runs"] = stored["stopped_runs"]
    for row in stored["trails"]:
        if counting.read_trail(row["trail"]) is None:
            del row["trail"]  # It is passed over, so it is sound.
    if run.progress.unread_since and all(row["slot"] != CHORE for row in due.get("work", ())):
        # Release 0.1 kept a timer due while the function had news to hear.
        stored["work"] = [row for row in stored["work"] if row["slot"] != CHORE]


def _followed(replay: Replay) -> tuple[Book, list[Row]]:
    trail, book = replay.trail, Book()
    book.add(replay.book)
    trails = [] if trail.has_ended else [counting.trail_row(replay.run.id, trail)]
    return book, trails


def _balance(replay: Replay) -> Finding:
    """Apart from compensations, a run's charges add up to its own cost.

    The meters are held against that same cost, so a shared budget's charges add up to its own.
    """
    postings = chain.from_iterable(replay.book.postings.values())
    charged = sum(each.cost_units for each in postings if each.kind != "compensation")
    if charged == replay.own_cost_units:
        return Finding(None)
    detail = f"its charges come to {charged}, and it has spent {replay.own_cost_units}"
    return Finding(None, [Difference("reins_charges", replay.run.id, detail)])


def _trail_against_run(replay: Replay) -> Finding:
    """The tallies take a short cut through the events, so that too is held against the replay."""
    trail, progress = replay.trail, replay.run.progress
    cost = sum(amount for (measure, *_), amount in replay.tallies.items() if measure == "cost")
    short_cut = {"cost_units": cost, "has_ended": trail.has_ended, "state_bytes": trail.state_bytes}
    replayed = {
        "cost_units": replay.own_cost_units,
        "has_ended": replay.run.has_ended,
        "state_bytes": trail.state_bytes and progress.state.size,
    }
    detail = unlike(short_cut, replayed)
    return Finding(None, [Difference("reins_tallies", replay.run.id, detail)] if detail else [])
