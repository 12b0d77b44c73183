"""What must be known of purged runs later, so that their money is counted once and in full."""

from collections import Counter, deque
from collections.abc import Collection, Sequence
from typing import NamedTuple
from uuid import uuid4

from ...domain.budgets import meters
from ...domain.budgets.budget import TREE_LIMITS
from ...domain.commands import settings
from ...domain.commands.settings import Setting
from ...domain.definitions.definition import Definition
from ...domain.events.settings import RunsPurged, Tombstone
from ...domain.run.aggregate import RunEvent
from ...domain.values import ids
from ..ledger import purged
from ..statistics import counting
from ..statistics.tallies import storable
from ..store import Store
from .reading import read
from .replays import Replay


class Reversal(NamedTuple):
    version: int
    """The run's events up to this one are on the meters already."""
    dropped: set[str]
    """Except on these, of trees that retention has removed whole."""
    stream: Setting


def reversal(store: Store, definition: Definition, events: Sequence[RunEvent]) -> Reversal | None:
    """If this run was purged from here: what takes its events out of the tombstone's sums."""
    run_id = events[0].originator_id
    found = [each for each in _tombstones(store, run_id) if each.version_of(run_id) is not None]
    if not found:
        return None
    # Release 0.1 did not say how far a run had got, so all of it is taken to have been counted.
    version = max(each.version_of(run_id) or len(events) for each in found)
    replay = Replay(lambda _: definition, events[0], events[1:version], store.clock.seconds())
    deque(replay, maxlen=0)
    tallies = [(*tally, amount) for tally, amount in storable(replay.tallies).items()]
    sums = purged.summed(replay.book)
    if all(each.is_of_0_1 for each in found):
        sums = {"charges": purged.from_tallies(tallies), "label_sets": {}}
    spent = [(name, at, -each.spent) for name, at, each in replay.meter_shares() if each.spent]
    dropped = {name for name, _, _ in spent if meters.kind_and_owner(name)[0] in TREE_LIMITS}
    dropped -= {name for each in found for name, _, _ in each.spent}
    settings.reverse_purge(
        stream := Setting(ids.stream_id("purge", uuid4().hex), None, store.clock.now()),
        run_id=run_id,
        tallies=[(*row[:-1], -row[-1]) for row in tallies],
        spent=[row for row in spent if row[0] not in dropped],
        charges=purged.negated(sums["charges"]),
        label_sets=sums["label_sets"],
    )
    return Reversal(replay.run.version, dropped, stream)


def usage_beneath(store: Store, head_id: str, child_ids: Collection[str]) -> tuple[int, int]:
    """What these children and their descendants have spent, and how many the descendants are."""
    tombstones = [each for each in _tombstones(store, head_id) if head_id not in _named(each)]
    family = {row[0]: row[1:] for each in tombstones for row in each.branches}
    for parent_id in (head_id, *family):
        family |= {row[0]: row[1:] for row in read(store.database, "costs_beneath", id=parent_id)}
    children: dict[str, list[str]] = {}
    for run_id, (parent_id, _) in family.items():
        children.setdefault(parent_id, []).append(run_id)
    reached = [run_id for run_id in children.get(head_id, ()) if run_id in child_ids]
    inherited = len(reached)
    for run_id in reached:
        reached += children.get(run_id, ())  # The list is its own queue.
    unplaced = Counter[str]()  # Release 0.1 kept only what its purges had put on the meters.
    for tombstone in tombstones:
        if tombstone.is_of_0_1 and family.keys().isdisjoint(_named(tombstone)):
            unplaced.update({meter: amount for meter, _, amount in tombstone.spent})
    return (
        sum(family[each][1] for each in reached)
        + unplaced[meters.meter(meters.TREE_COST, head_id)],
        len(reached) - inherited + unplaced[meters.meter(meters.TREE_WORKFLOWS, head_id)],
    )


def _named(tombstone: Tombstone) -> list[str]:
    return tombstone.run_ids if isinstance(tombstone, RunsPurged) else []


def _tombstones(store: Store, run_id: str) -> list[Tombstone]:
    store.database.before_write()
    if counting.positions(store.database).tallied < counting.recount_end(store.database):
        counting.catch_up(store)  # It is the follower that indexes those of release 0.1.
    return purged.tombstones_near(store, run_id)
