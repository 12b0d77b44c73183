"""Importing a run that was purged from this database, so that its money is counted once.

What the export and the tombstone share moves from the tombstone to the run. The export may be older
than the purge. Later work then stays in the tombstone: it was paid for, and if it is done again it
is paid for again. But a hold has one true figure, so the run gets its later corrections back.
"""

from bisect import bisect_right
from collections import Counter, deque
from collections.abc import Container, Sequence
from math import inf
from typing import NamedTuple
from uuid import uuid4

from ...domain.budgets import meters
from ...domain.budgets.budget import TREE_LIMITS
from ...domain.budgets.meters import Amounts
from ...domain.commands import copying, corrections, settings
from ...domain.commands.settings import Setting
from ...domain.events import replay
from ...domain.events.copies import begins_a_course
from ...domain.events.settings import PurgedCorrection, Tombstone
from ...domain.events.tasks import ChargeCorrected
from ...domain.run import meter_readings
from ...domain.run.aggregate import Run, RunEvent
from ...domain.values import ids
from ..database.writes import Write
from ..ledger import purged
from ..statistics.tallies import storable
from ..store import Store
from . import budget_periods
from .after_purges import tombstones_near
from .replays import Replay

Spending = list[tuple[str, int, int]]
"""As a tombstone's `spent`."""


class Reversal(NamedTuple):
    counted: Spending
    """What of the export is on the meters already."""
    paid_holds: Sequence[int]
    """They are open in the export, and were charged before the purge."""
    stream: Setting
    """It takes what is counted out of the tombstones' sums."""


def reconcile(store: Store, run: Run) -> Reversal | None:
    """None unless the run was purged from here. Its new events are the export's, and may grow."""
    found = [each for each in tombstones_near(store, run.id) if each.version_of(run.id) is not None]
    if not found:
        return None
    export = [*run.new_events]
    exported = _replayed(store, run, export)
    shared = _shared(export, found)
    paid = replay.folded(shared, lambda _: run.definition).progress.holds.keys()
    shared = _agree_on_corrections(run, exported, found, shared, paid)
    _waive(run, exported, paid)
    before = _replayed(store, run, shared)

    tallies = [(*tally, amount) for tally, amount in storable(before.tallies).items()]
    sums = purged.summed(before.book)
    if all(each.is_of_0_1 for each in found):
        sums = {"charges": purged.from_tallies(tallies), "label_sets": {}}
    counted: Spending = []
    for meter, at, amount in _spending(before):
        if meters.kind_and_owner(meter)[0] in TREE_LIMITS:
            # Retention removes a tree's meters, and then they have only what came back since.
            naming = [each for each in found if any(row[0] == meter for row in each.spent)]
            if not naming:
                continue
            if len(naming) < len(found):
                part = _replayed(store, run, _shared(export, naming)).run
                counted.append((meter, at, _on_tree(meter, part, shared)))
                continue
        counted.append((meter, at, amount))
    settings.reverse_purge(
        stream := Setting(ids.stream_id("purge", uuid4().hex), None, store.clock.now()),
        run_id=run.id,
        tallies=[(*row[:-1], -row[-1]) for row in tallies],
        spent=[(meter, at, -amount) for meter, at, amount in counted],
        charges=purged.negated(sums["charges"]),
        label_sets=sums["label_sets"],
    )
    return Reversal(counted, [hold for hold in exported.trail.holds if hold in paid], stream)


def take_off_excess(store: Store, run: Run, counted: Spending, write: Write) -> None:
    """An import's write adds all that its run has spent to the meters.

    But some is there already, and some belongs to a shared budget's earlier periods.
    """
    budgets = run.progress.origin.shared_budgets
    own = _spending(_replayed(store, run, run.new_events)) if budgets else []
    minutes = sorted({at for _, at, _ in (*own, *counted) if at})
    open_from = {meters.meter(meters.SHARED, n): _first_open(store, n, minutes) for n in budgets}
    excess = Counter[str]()
    for meter, at, amount in own:
        excess[meter] += amount if at < open_from.get(meter, 0) else 0
    for meter, at, amount in counted:
        excess[meter] += amount if at >= open_from.get(meter, 0) else 0
    for meter, amount in excess.items():
        if amount:
            write.add_spent(meter, -amount)


def _first_open(store: Store, budget: str, minutes: list[int]) -> float:
    now = store.clock.seconds()
    closed = bisect_right(
        minutes, 0, key=lambda at: not budget_periods.has_closed(store, budget, at, now)
    )
    return minutes[closed] if closed < len(minutes) else inf


def _shared(export: list[RunEvent], tombstones: list[Tombstone]) -> list[RunEvent]:
    """As much of the export as these have counted."""
    run_id = export[0].originator_id
    if any(each.is_of_0_1 for each in tombstones):  # It did not say how far a run had got.
        return export[:]
    version = max(each.version_of(run_id) or 0 for each in tombstones)
    courses = [found for each in tombstones for found in each.courses.get(run_id, ())]
    for event in filter(begins_a_course, export):
        same = event.version, ids.to_microseconds(event.timestamp)
        if ends := [each.last_version for each in courses if (each.version, each.at) == same]:
            version = max(ends)
        elif event.version <= version:
            return export[: event.version - 1]
        else:
            break
    parted_at = [each.at for each in courses if each.is_import and each.version == version + 1]
    if version >= len(export) or not parted_at:
        return export[:version]
    return copying.as_imported(export[:version], ids.from_microseconds(min(parted_at)))


def _on_tree(meter: str, part: Run, shared: list[RunEvent]) -> int:
    """What the first part of a history put on a tree's meter, with its holds' later corrections."""
    later = shared[part.version :] if meters.kind_and_owner(meter)[0] == meters.TREE_COST else []
    return meter_readings.shares(part).get(meter, Amounts()).spent + sum(
        event.difference
        for event in later
        if isinstance(event, ChargeCorrected)
        and event.hold <= part.version
        and not event.is_compensation
    )


def _spending(whole: Replay) -> Spending:
    return [(meter, at, share.spent) for meter, at, share in whole.meter_shares() if share.spent]


def _waive(run: Run, exported: Replay, paid: Container[int]) -> None:
    """Another database's import charged these holds in full. What they cost here has been paid."""
    book = exported.book
    for _, account, each in book.entries():
        if each.kind != "step" and (hold := each.corrects or each.number) in paid:
            undone = PurgedCorrection(hold, each.at, -each.cost_units, {}, account.shared_budgets)
            corrections.restore(run, each.step, book.label_sets.get(each.labels, {}), undone)


def _agree_on_corrections(
    run: Run, exported: Replay, found: list[Tombstone], events: list[RunEvent], paid: Container[int]
) -> list[RunEvent]:
    """Give the run those that it lacks. Returns the shared `events`, corrected as they were here.

    If a hold was corrected both here and in another database, the figure that was set here holds.
    """
    book, version = exported.book, len(events)
    here = purged.corrections_by_hold(each.corrections.get(run.id, ()) for each in found)
    there = purged.corrections_by_hold(purged.corrections(book).values())
    holds = {
        each.number: (each.step, book.label_sets.get(each.labels, {}))
        for _, _, each in book.entries()
        if each.kind != "step" and not each.corrects and each.number <= version
    }
    lost, foreign = list[PurgedCorrection](), list[PurgedCorrection]()
    for hold in sorted(hold for hold in holds if hold not in paid):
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
