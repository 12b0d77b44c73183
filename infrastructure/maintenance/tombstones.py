"""Removing runs, and leaving in their place a tombstone with what they had spent."""

import json
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain
from uuid import uuid4

from ...domain.budgets import meters
from ...domain.budgets.budget import TREE_LIMITS
from ...domain.budgets.meters import Amounts
from ...domain.commands import settings
from ...domain.commands.settings import Setting
from ...domain.events.settings import PurgedCorrection, PurgedCourse, RunsPurged, Tombstone
from ...domain.values import ids
from ..database.sql import plain
from ..database.writes import Row
from ..event_log import mapper
from ..ledger import purged, reading
from ..ledger.postings import Book, DamagedLedgerError
from ..projections import lanes, meter_table
from ..projections.run_list import BUDGET_TAG
from ..statistics import counting
from ..statistics.tallies import Tallies, from_rows, storable
from ..store import Store
from .reading import read
from .replays import Replay
from .write_offs import Sums, write_off

Sections = defaultdict[str, list[Row]]


class Removal:
    def __init__(self, store: Store, *, is_routine: bool = False) -> None:
        """A routine one is retention's, and not somebody's request to erase."""
        self._store = store
        self._is_routine = is_routine
        self._whole_trees: dict[str, bool] = {}
        """The runs that limit a tree which goes whole, and whether each started any run."""
        self._sections = Sections(list)
        self._sums = Sums()
        self._damaged: set[str] = set()
        self._book = Book()
        self._courses: dict[str, list[PurgedCourse]] = {}
        self._in_trees: list[tuple[tuple[str, ...], tuple[str, str, int]]] = []
        """For each child that counts towards trees: their heads, and its id, parent and cost."""

    def add(self, replay: Replay, *, spares_descendants: bool) -> None:
        run, sums, origin = replay.run, self._sums, replay.run.progress.origin
        self._add_rows(run.id, origin.idempotency_key, origin.tags, run.version, run.version)
        self._sections["stray_tags"] += replay.budget_tags
        sums.tallies.update(replay.tallies)
        for meter, minute, amounts in replay.meter_shares():
            sums.spent[meter, minute] += amounts.spent
        sums.ceilings |= replay.ceilings()
        if self._is_routine and not spares_descendants and replay.ceilings():
            self._whole_trees[run.id] = bool(run.progress.budget.started_workflows)
        self._book.add(replay.book)
        if replay.courses:
            self._courses[run.id] = replay.courses
        if origin.parent_id and origin.trees:
            self._in_trees.append(
                (origin.trees, (run.id, origin.parent_id, run.progress.budget.cost_units))
            )

    def add_damaged(self, run_id: str, changed_at: float) -> bool:
        """Those that wait for it are told. False if it has gone, or has changed since then."""
        database, sections = self._store.database, self._sections
        database.cipher.require_keys()  # Or it was encrypted since we connected, and is sound.
        if not (remains := read(database, "remains", id=run_id)):
            return False
        ((key, tags, updated_at, version, events),) = remains
        if plain(updated_at) > changed_at:
            return False
        self._damaged.add(run_id)
        self._add_rows(run_id, key, json.loads(tags or "{}"), version, events)
        sections["stray_trails"].append({"run_id": run_id})
        slot, now = lanes.child_ended_slot(run_id), self._store.clock.seconds()
        sections["ended_runs"].append({"id": run_id, "slot": slot, "now": now})
        for (watched_id,) in read(database, "watched_by", id=run_id):
            sections["stray_watches"].append({"run_id": watched_id, "watcher_id": run_id})
        return True

    def add_unbegun(self, run_id: str) -> None:
        """Its dispatch is in the inbox, and has taken its key."""
        keys = read(self._store.database, "key_of", id=run_id)
        self._add_rows(run_id, keys[0][0] if keys else None, {}, 0, 0)

    def commit(self) -> bool:
        """All or nothing. False if one of the runs has changed since it was replayed."""
        store, database, sections = self._store, self._store.database, self._sections
        # The follower passes over a tombstone, so it must have had the events that it sums up.
        database.before_write()
        counting.catch_up(store)
        if self._damaged:
            write_off(store, self._damaged, self._sums, sections)
        for run_id in self._damaged:
            sections["stray_tags"] += [
                {"tag": BUDGET_TAG, "value": meter, "run_id": run_id}
                for (meter,) in read(database, "tag_values", tag=BUDGET_TAG, id=run_id)
            ]
            with suppress(DamagedLedgerError):  # Or nothing could ever erase it.
                self._book.add(reading.stored_book(database, run_id))
        run_ids = {row["id"] for row in sections["streams"]}
        sections["stray_watches"] += [
            {"run_id": run_id, "watcher_id": watcher_id}
            for run_id, watcher_id in read(database, "idle_watches")
            if watcher_id in run_ids
        ]
        if self._whole_trees:
            self._drop_tree_meters(run_ids)
        return _replace(store, sections, self._tombstone(run_ids), is_routine=self._is_routine)

    def _drop_tree_meters(self, run_ids: set[str]) -> None:
        """Unless a fork is under them, or an earlier tombstone names them.

        So a run's share is on a tree's meter exactly if one of the run's tombstones names it.
        """
        database, sums = self._store.database, self._sums
        by_head = {head: [meters.meter(n, head) for n in TREE_LIMITS] for head in self._whole_trees}
        stored = meter_table.read_readings(database, [*chain(*by_head.values())])
        for head, names in by_head.items():
            if read(database, "tombstone_naming_tree", key=purged.tree_key(head)):
                continue
            tag = {"tag": BUDGET_TAG, "value": meters.meter(meters.TREE_COST, head)}
            forks = read(database, "tagged", **tag) if self._whole_trees[head] else []
            if run_ids.issuperset(fork_id for (fork_id,) in forks) and all(
                stored[name].amounts == Amounts(sums.spent[name, 0]) for name in names
            ):
                for name in names:
                    self._sections["stray_meters"].append({"meter": name})
                    sums.spent.pop((name, 0), None)
                    sums.ceilings.pop(name, None)

    def _add_rows(
        self, run_id: str, key: str | None, tags: dict[str, str], version: int, events: int
    ) -> None:
        self._sections["streams"].append({"id": run_id, "version": version, "events": events})
        if key is not None:
            self._sections["stray_keys"].append({"key": key, "run_id": run_id})
        for tag, value in tags.items():
            self._sections["stray_tags"].append({"tag": tag, "value": value, "run_id": run_id})

    def _tombstone(self, run_ids: set[str]) -> RunsPurged:
        versions = {row["id"]: row["version"] for row in self._sections["streams"]}
        versions |= {run_id: each[0].version - 1 for run_id, each in self._courses.items()}
        return settings.leave_tombstone(
            _new_stream(self._store),
            run_ids=sorted(run_ids),
            versions=[versions[run_id] for run_id in sorted(run_ids)],
            heads=sorted({head for heads, _ in self._in_trees for head in heads} - run_ids),
            branches=[branch for heads, branch in self._in_trees if not run_ids.issuperset(heads)],
            **purged.summed(self._book),
            corrections=purged.corrections(self._book),
            courses=self._courses,
            tallies=[(*tally, amount) for tally, amount in storable(self._sums.tallies).items()],
            spent=[(*key, amount) for key, amount in self._sums.spent.items() if amount],
            ceilings=self._sums.ceilings,
        )


def merge(store: Store, tombstones: Sequence[Tombstone]) -> bool:
    """Put one in the place of these, which are oldest first. False if another merge took one."""
    book, tallies, spent = Book(), Tallies(), Counter[tuple[str, int]]()
    runs: dict[int, int] = {}
    corrections = defaultdict[str, list[list[PurgedCorrection]]](list)
    courses = defaultdict[str, list[PurgedCourse]](list)
    for each in tombstones:
        for run_id, found in each.courses.items():
            courses[run_id] += found
        for run_id, history in each.corrections.items():
            corrections[run_id].append(history)
        book.add(purged.book_of(each))
        tallies.update(from_rows(each.tallies))
        for meter, minute, amount in each.spent:
            spent[meter, minute] += amount
        runs |= {key: max(n, runs.get(key, 0)) for key, n in each.versions_by_checksum().items()}
    sums = purged.summed(book)
    merged = settings.merge_tombstones(
        _new_stream(store),
        lowest=min(each.span()[0] for each in tombstones),
        highest=max(each.span()[1] for each in tombstones),
        runs=runs,
        packed_charges=purged.packed(sums["charges"]),
        label_sets=sums["label_sets"],
        tallies=[(*tally, amount) for tally, amount in tallies.items()],
        spent=[(*key, amount) for key, amount in spent.items()],
        ceilings={meter: at for each in tombstones for meter, at in each.ceilings.items()},
        heads=sorted({head for each in tombstones for head in each.heads}),
        branches=[branch for each in tombstones for branch in each.branches],
        courses=courses,
        corrections={
            run_id: [*chain(*purged.corrections_by_hold(histories).values())]
            for run_id, histories in corrections.items()
        },
    )
    streams = [{"id": each.originator_id, "version": 1, "events": 1} for each in tombstones]
    return _replace(store, Sections(list, streams=streams), merged, is_routine=True)


def _new_stream(store: Store) -> Setting:
    return Setting(ids.stream_id("purge", uuid4().hex), None, store.clock.now())


def _replace(store: Store, sections: Sections, tombstone: Tombstone, *, is_routine: bool) -> bool:
    database, row = store.database, mapper.to_row(tombstone)
    sections["charges"] = purged.book_of(tombstone).blocks()
    sections["tombstones"] = purged.index_rows(tombstone)
    sections["tombstone"] = [row._asdict()]
    sections["erasure"] = [] if is_routine else [{}]
    is_done = database.patiently(lambda: database.maintain("purge", sections))
    # After a lost connection, it may be the first try that has removed them.
    return is_done or store.latest(tombstone.originator_id, Tombstone) is not None
