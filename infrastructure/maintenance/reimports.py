"""Importing a run that was purged from this database, so that its money is counted once.

What the export and the tombstone share moves from the tombstone to the run. The export may be older
than the purge. Later work then stays in the tombstone: it was paid for, and if it is done again it
is paid for again. But a hold has one true figure, so the run gets its later corrections back.
"""

from collections import deque
from collections.abc import Collection, Sequence
from typing import NamedTuple
from uuid import uuid4

from ...domain.budgets import meters
from ...domain.budgets.budget import TREE_LIMITS
from ...domain.commands import corrections, settings
from ...domain.commands.settings import Setting
from ...domain.events import replay
from ...domain.events.settings import PurgedCorrection, Tombstone
from ...domain.events.tasks import ChargeCorrected
from ...domain.run.aggregate import Run, RunEvent
from ...domain.values import ids
from ..ledger import purged
from ..projections import meter_table
from ..statistics.tallies import storable
from ..store import Store
from .after_purges import tombstones_near
from .replays import Replay


class Reversal(NamedTuple):
    counted: Sequence[RunEvent]
    """The history that is on the meters already."""
    dropped: Collection[str]
    """Except on these, of trees that retention has removed whole."""
    paid_holds: Sequence[int]
    """They are open in the export, and were charged before the purge."""
    stream: Setting
    """It takes `counted` out of the tombstones' sums."""


def reconcile(store: Store, run: Run) -> Reversal | None:
    """None unless the run was purged from here. Its new events are the export's, and may grow."""
    found = [each for each in tombstones_near(store, run.id) if each.version_of(run.id) is not None]
    if not found:
        return None
    events = run.new_events
    # Release 0.1 did not say how far a run had got, so all of it is taken to have been counted.
    version = max(each.version_of(run.id) or len(events) for each in found)
    exported = _replayed(store, run, events)
    counted = _agree_on_corrections(run, exported, found, version)
    before = _replayed(store, run, counted)

    tallies = [(*tally, amount) for tally, amount in storable(before.tallies).items()]
    sums = purged.summed(before.book)
    if all(each.is_of_0_1 for each in found):
        sums = {"charges": purged.from_tallies(tallies), "label_sets": {}}
    spent = [(name, at, -each.spent) for name, at, each in before.meter_shares() if each.spent]
    dropped = _dropped(store, {name for name, _, _ in spent}, found)
    settings.reverse_purge(
        stream := Setting(ids.stream_id("purge", uuid4().hex), None, store.clock.now()),
        run_id=run.id,
        tallies=[(*row[:-1], -row[-1]) for row in tallies],
        spent=[row for row in spent if row[0] not in dropped],
        charges=purged.negated(sums["charges"]),
        label_sets=sums["label_sets"],
    )
    paid_holds = [hold for hold in exported.trail.holds if hold <= version]
    return Reversal(counted, dropped, paid_holds, stream)


def _dropped(store: Store, names: set[str], found: list[Tombstone]) -> set[str]:
    """A tombstone may still name a meter that has gone, if the run was imported in between."""
    of_trees = [name for name in names if meters.kind_and_owner(name)[0] in TREE_LIMITS]
    named = {name for each in found for name, _, _ in each.spent}
    stored = meter_table.read_readings(store.database, of_trees)
    return {name for name in of_trees if name not in named or not stored[name].amounts.spent}


def _agree_on_corrections(
    run: Run, exported: Replay, found: list[Tombstone], version: int
) -> list[RunEvent]:
    """Give the run those that it lacks. Returns as much of its history as the tombstones have.

    If a hold was corrected both here and in another database, the figure that was set here holds.
    """
    book, events = exported.book, run.new_events[:version]
    here = purged.corrections_by_hold(each.corrections.get(run.id, ()) for each in found)
    there = purged.corrections_by_hold(purged.corrections(book).values())
    holds = {
        each.number: (each.step, book.label_sets.get(each.labels, {}))
        for _, _, each in book.entries()
        if each.kind != "step" and not each.corrects and each.number <= version
    }
    lost, foreign = list[PurgedCorrection](), list[PurgedCorrection]()
    for hold in sorted(holds):
        ours, theirs = here.get(hold, []), there.get(hold, [])
        lacking = [each for each in ours if each not in theirs]
        foreign += (added := [each for each in theirs if each not in ours])
        for each in reversed(added) if lacking else ():
            undone = each._replace(difference=-each.difference, quantities={})
            corrections.restore(run, *holds[hold], undone)
        lost += lacking

    uncounted = {(each.hold, each.at) for each in foreign}
    for index, event in enumerate(events):
        at = ids.to_microseconds(event.timestamp)
        if isinstance(event, ChargeCorrected) and (event.hold, at) in uncounted:
            events[index] = event.model_copy(update={"difference": 0, "quantities": {}})
    if not lost:
        return events
    as_purged = replay.folded(events, lambda _: run.definition)
    for each in sorted(lost, key=lambda each: each.at):
        for twin in (run, as_purged):
            corrections.restore(twin, *holds[each.hold], each)
    return events + as_purged.new_events


def _replayed(store: Store, run: Run, events: Sequence[RunEvent]) -> Replay:
    whole = Replay(lambda _: run.definition, events[0], events[1:], store.clock.seconds())
    deque(whole, maxlen=0)
    return whole
