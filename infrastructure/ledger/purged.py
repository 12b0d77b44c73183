"""What the ledger keeps of purged runs: sums by the second, which name no run."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

from ...domain.budgets import meters
from ...domain.budgets.budget import TREE_LIMITS
from ...domain.events.settings import PurgedCharges, PurgeReversed, RunsPurged, TallyRow
from ..database.writes import Row
from ..event_log.reader import LogReader
from .postings import Account, Book, Posting
from .reading import STATEMENTS

_SECOND = 10**6
_TIME = slice(13)
"""The part of a run's id that is the millisecond of its dispatch."""


def summed(book: Book) -> dict[str, Any]:
    """The fields of a tombstone. Charges that are alike and in one second become one."""
    merged: dict[Account, dict[object, Posting]] = {}
    for (_, account), postings in book.postings.items():
        alike, corrected = merged.setdefault(account, {}), {each.corrects for each in postings}
        for each in postings:
            estimated = each.estimated and each.number not in corrected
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


def book_of(event: RunsPurged | PurgeReversed) -> Book:
    book, is_of_0_1 = Book(), isinstance(event, RunsPurged) and not event.versions
    book.label_sets = dict(event.label_sets)
    for workflow, tenant, budgets, rows in (
        from_tallies(event.tallies) if is_of_0_1 else event.charges
    ):
        for row in rows:
            book.post(event.originator_id, Account(workflow, tenant, budgets), Posting(*row))
    return book


def is_followed(event: RunsPurged | PurgeReversed) -> bool:
    """Whether the follower brings it into the ledger. Otherwise its runs' own events did."""
    return isinstance(event, PurgeReversed) or not event.versions


def index_rows(event: RunsPurged | PurgeReversed) -> list[Row]:
    """A tombstone is found by the range of its runs' ids, and by the trees that outlive them."""
    if isinstance(event, PurgeReversed):
        return []
    owners = (meters.kind_and_owner(meter) for meter, _, _ in event.spent)
    heads = {owner for kind, owner in owners if kind in TREE_LIMITS} | set(event.heads)
    ranges = {(head[_TIME], head[_TIME]) for head in heads.difference(event.run_ids)}
    ranges.add((min(event.run_ids)[_TIME], max(event.run_ids)[_TIME]))
    return [{"id": event.originator_id, "lowest": low, "highest": high} for low, high in ranges]


def tombstones_near(log: LogReader, run_id: str) -> list[RunsPurged]:
    """Among these are all that have the run, or runs of a tree that it heads."""
    rows = log.reader.query(STATEMENTS["tombstones"], {"time": run_id[_TIME]})
    return [found for (stream_id,) in rows if (found := log.latest(stream_id, RunsPurged))]


def _merged(first: Posting, second: Posting) -> Posting:
    quantities = Counter(first.quantities)
    quantities.update(second.quantities)
    return first._replace(
        at=min(first.at, second.at),
        cost_units=first.cost_units + second.cost_units,
        quantities=dict(quantities),
        charges=first.charges + second.charges,
    )
