"""What the ledger keeps of purged runs: sums by the second, which name no run."""

import zlib
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import groupby
from operator import attrgetter
from typing import Any

import cbor2

from ...domain.budgets import meters
from ...domain.budgets.budget import TREE_LIMITS
from ...domain.events.settings import (
    PurgedCharges,
    PurgedCorrection,
    PurgeReversed,
    RunsPurged,
    TallyRow,
    Tombstone,
    TombstonesMerged,
)
from ..database.writes import Row
from ..event_log.reader import LogReader
from .postings import Account, Book, Posting
from .reading import STATEMENTS

_SECOND = 10**6
_HOLD = attrgetter("hold")
_TIME = slice(13)
"""The part of a run's id that is the millisecond of its dispatch."""


def summed(book: Book) -> dict[str, Any]:
    """The fields of a tombstone. Charges that are alike and in one second become one."""
    merged: dict[Account, dict[object, Posting]] = {}
    corrected = {(run_id, each.corrects) for run_id, _, each in book.entries() if each.corrects}
    for (run_id, account), postings in book.postings.items():
        alike = merged.setdefault(account, {})
        for each in postings:
            estimated = each.estimated and (run_id, each.number) not in corrected
            posting = each._replace(number=0, estimated=estimated, corrects=0)
            key = (
                each.at // _SECOND,
                each.step,
                each.kind,
                each.labels,
                estimated,
                *sorted(each.quantities),
            )
            alike[key] = _merged(alike[key], posting) if key in alike else posting
    charges = [(*account, [*map(tuple, alike.values())]) for account, alike in merged.items()]
    return {"charges": charges, "label_sets": book.label_sets}


def corrections(book: Book) -> dict[str, list[PurgedCorrection]]:
    """By run, oldest first."""
    found: dict[str, list[PurgedCorrection]] = {}
    corrective = [entry for entry in book.entries() if entry[2].corrects]
    for run_id, account, each in sorted(corrective, key=lambda entry: entry[2].number):
        figures = each.corrects, each.at, each.cost_units, each.quantities
        found.setdefault(run_id, []).append(PurgedCorrection(*figures, account.shared_budgets))
    return found


def corrections_by_hold(
    histories: Iterable[Sequence[PurgedCorrection]],
) -> dict[int, list[PurgedCorrection]]:
    """A run can be purged many times. Each import restores a hold's, so the most are all."""
    most: dict[int, list[PurgedCorrection]] = {}
    for history in histories:
        for hold, group in groupby(sorted(history, key=_HOLD), _HOLD):
            most[hold] = max(most.get(hold, []), [*group], key=len)
    return most


def negated(charges: Iterable[PurgedCharges]) -> list[PurgedCharges]:
    def negative(posting: Posting) -> Any:
        quantities = {name: -amount for name, amount in posting.quantities.items()}
        fields = {"cost_units": -posting.cost_units, "charges": -posting.charges}
        return tuple(posting._replace(quantities=quantities, **fields))  # type: ignore[arg-type]

    return [
        (workflow, tenant, budgets, [negative(Posting(*row)) for row in rows])
        for workflow, tenant, budgets, rows in charges
    ]


def from_tallies(tallies: Iterable[TallyRow]) -> list[PurgedCharges]:
    """Release 0.1 kept only the cost by the hour, and its tenant was the one shared budget."""
    return [
        (
            workflow,
            tenant,
            (tenant,) if tenant else (),
            [Posting(0, hour * _SECOND, step, cost, charges=0)],
        )
        for measure, hour, workflow, step, tenant, _, cost in tallies
        if measure == "cost"
    ]


def packed(charges: list[PurgedCharges]) -> bytes:
    return zlib.compress(cbor2.dumps(charges))


def book_of(event: Tombstone | PurgeReversed) -> Book:
    book = Book()
    book.label_sets = dict(event.label_sets)
    for workflow, tenant, budgets, rows in _charges_of(event):
        for row in rows:
            book.post(event.originator_id, Account(workflow, tenant, tuple(budgets)), Posting(*row))
    return book


def _charges_of(event: Tombstone | PurgeReversed) -> list[PurgedCharges]:
    if isinstance(event, TombstonesMerged):
        return list(cbor2.loads(zlib.decompress(event.packed_charges)))
    assert isinstance(event, RunsPurged | PurgeReversed)
    is_of_0_1 = isinstance(event, RunsPurged) and event.is_of_0_1
    return from_tallies(event.tallies) if is_of_0_1 else event.charges


def is_followed(event: Tombstone | PurgeReversed) -> bool:
    """Whether the follower brings it into the ledger. Otherwise its runs' own events did."""
    return isinstance(event, PurgeReversed) or event.is_of_0_1


def named_trees(tombstone: Tombstone) -> set[str]:
    """The heads of the trees whose meters outlive its runs."""
    names = (*tombstone.ceilings, *(meter for meter, _, _ in tombstone.spent))
    owners = map(meters.kind_and_owner, names)
    return {owner for kind, owner in owners if kind in TREE_LIMITS} | set(tombstone.heads)


def tree_key(head: str) -> str:
    """It sorts as the head's time does, and tells it from other runs without keeping its id."""
    return f"{head[_TIME]} {zlib.crc32(head.encode()):08x}"


def index_rows(event: Tombstone | PurgeReversed) -> list[Row]:
    """A tombstone is found by the range of its runs' ids, and by the trees that it names."""
    if isinstance(event, PurgeReversed):
        return []
    ranges = {(head[_TIME], tree_key(head)) for head in named_trees(event)}
    lowest, highest = event.span()
    ranges.add((lowest[_TIME], highest[_TIME]))
    return [{"id": event.originator_id, "lowest": low, "highest": high} for low, high in ranges]


def tombstones_near(log: LogReader, run_id: str) -> list[Tombstone]:
    """Among these are all that have the run, or runs of a tree that it heads."""
    found: dict[str, Tombstone | None] = {}
    while True:  # One that is merged away meanwhile has left another in its place.
        rows = log.reader.query(STATEMENTS["tombstones"], {"time": run_id[_TIME]})
        if all(stream_id in found for (stream_id,) in rows):
            return [each for (stream_id,) in rows if (each := found[stream_id])]
        found |= {each: log.latest(each, Tombstone) for (each,) in rows if each not in found}


def _merged(first: Posting, second: Posting) -> Posting:
    quantities = Counter(first.quantities)
    quantities.update(second.quantities)
    return first._replace(
        at=min(first.at, second.at),
        cost_units=first.cost_units + second.cost_units,
        quantities=dict(quantities),
        charges=first.charges + second.charges,
    )
