"""What must be known of purged runs later, so that their money is counted in full."""

from collections import Counter
from collections.abc import Collection

from ...domain.budgets import meters
from ...domain.events.settings import RunsPurged, Tombstone
from ..ledger import purged
from ..statistics import counting
from ..store import Store
from .reading import read


def usage_beneath(store: Store, head_id: str, child_ids: Collection[str]) -> tuple[int, int]:
    """What these children and their descendants have spent, and how many the descendants are."""
    tombstones = [each for each in tombstones_near(store, head_id) if head_id not in _named(each)]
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


def tombstones_near(store: Store, run_id: str) -> list[Tombstone]:
    store.database.before_write()
    if counting.positions(store.database).tallied < counting.recount_end(store.database):
        counting.catch_up(store)  # It is the follower that indexes those of release 0.1.
    return purged.tombstones_near(store, run_id)
