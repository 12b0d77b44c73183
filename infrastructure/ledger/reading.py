"""Listing the ledger's charges in the order of their times, in little memory."""

import heapq
import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import groupby, islice
from operator import attrgetter, itemgetter
from typing import Any, NamedTuple

from ...domain.budgets.ledger import Charge, charge_id
from ...domain.values import ids
from ..database import sql
from ..database.base import Database, Reader
from .postings import (
    MARKS,
    QUARTER,
    RARE,
    Account,
    Book,
    DamagedLedgerError,
    Posting,
    digest_of,
    read_term,
    unpacked,
)

STATEMENTS = sql.statements(__package__, "statements.sql")
FOREVER = 2**30 * QUARTER

Place = tuple[int, str, int]
"""Where a charge is in the list: its time, its run and its number."""

_Block = tuple[int, str, int, int, str, bytes]
_BLOCK = itemgetter("first_at", "run_id", "part", "quarter", "account", "body")
_BLOCKS_AT_ONCE = 1000
_CHARGES_AT_ONCE = 200
_MOST_TERMS_KEPT = 100_000
_CORRECTING = MARKS["correction"] | MARKS["compensation"]
_ANY = sum(MARKS.values())


@dataclass(frozen=True, slots=True)
class Selection:
    run_id: str | None = None
    facets: dict[str, str] = field(default_factory=dict)
    """Any of a workflow, a tenant and a shared budget."""
    kind: str | None = None
    estimated: bool | None = None
    since: int = 0
    until: int = FOREVER

    def where(self) -> str:
        """Its parameters are the facets."""
        has_facet = (
            "account IN (SELECT account FROM reins_accounts WHERE facet = '{0}' AND name = :{0})"
        )
        return " AND ".join(map(has_facet.format, self.facets)) or "true"


class Found(NamedTuple):
    place: Place
    account: str
    posting: Posting


class Ledger:
    """The charges that are stored, and those that a read-only copy has only in its log so far."""

    def __init__(self, stored: Reader | None, unstored: Book) -> None:
        """A database in the format of release 0.1 has none stored."""
        self.stored = stored
        self.unstored = unstored
        self._accounts = {digest_of(account): account for _, account in unstored.postings}
        self._blocks: dict[str, list[_Block]] = {}
        self._tombstones: set[str] = set()
        for row in unstored.blocks():
            if row["marks"] & MARKS["purged"]:
                self._tombstones.add(row["run_id"])
            self._blocks.setdefault(row["run_id"], []).append(_BLOCK(row))

    def blocks(self, selection: Selection, marks: int, *, with_purged: bool) -> Iterator[_Block]:
        """In the order of their first charges. All with one of these marks are among them."""
        run_ids = [selection.run_id] if selection.run_id else self._blocks
        unstored = [
            block
            for run_id in run_ids
            if with_purged or run_id not in self._tombstones
            for block in self._blocks.get(run_id, ())
            if selection.facets.items() <= {*self._accounts[block[4]].facets()}
        ]
        stored = (
            _blocks(self.stored, selection, marks, with_purged=with_purged) if self.stored else ()
        )
        return heapq.merge(stored, sorted(unstored), key=itemgetter(0))


class Terms:
    """Accounts and sets of labels, by their digests."""

    def __init__(self, database: Database, unstored: Book) -> None:
        self._database = database
        self._unstored = unstored.terms()
        self._known: dict[str, Any] = {}

    def load(self, digests: Iterable[str]) -> None:
        """These can then be asked for, until the next load."""
        if len(self._known) > _MOST_TERMS_KEPT:
            self._known.clear()
        if wanted := {digest for digest in digests if digest and digest not in self._known}:
            bodies = {digest: self._unstored[digest] for digest in wanted & self._unstored.keys()}
            if stored := [*wanted - bodies.keys()]:
                text = STATEMENTS[f"terms.{self._database.dialect}"]
                bodies.update(self._database.query(text, {"digests": json.dumps(stored)}))
            try:
                self._known |= {digest: read_term(digest, bodies[digest]) for digest in wanted}
            except (KeyError, TypeError, ValueError):
                self._database.cipher.require_keys()
                raise DamagedLedgerError("an account or a set of labels cannot be read") from None

    def account(self, digest: str) -> Account:
        workflow, tenant, shared_budgets = self._known[digest]
        return Account(workflow, tenant, tuple(shared_budgets))

    def labels(self, digest: str) -> dict[str, str]:
        return dict(self._known[digest]) if digest else {}


def charges(
    ledger: Ledger, terms: Terms, selection: Selection, after: Place | None
) -> Iterator[Charge]:
    # A charge is there twice if another process has stored it since it was read from the log.
    by_place = groupby(postings(ledger, selection, with_purged=False), attrgetter("place"))
    found = (next(alike) for place, alike in by_place if after is None or place > after)
    while batch := list(islice(found, _CHARGES_AT_ONCE)):
        terms.load(digest for each in batch for digest in (each.account, each.posting.labels))
        for (_, run_id, _), account, posting in batch:
            yield as_charge(run_id, terms.account(account), posting, terms.labels(posting.labels))


def as_charge(run_id: str, account: Account, posting: Posting, labels: dict[str, str]) -> Charge:
    return Charge(
        id=charge_id(run_id, posting.number),
        run_id=run_id,
        step=posting.step,
        at=ids.from_microseconds(posting.at),
        kind=posting.kind,
        cost_units=posting.cost_units,
        labels=labels,
        quantities=dict(posting.quantities),
        tenant=account.tenant or None,
        shared_budgets=list(account.shared_budgets),
        corrects=charge_id(run_id, posting.corrects) if posting.corrects else None,
        estimated=posting.estimated,
    )


def postings(ledger: Ledger, selection: Selection, *, with_purged: bool) -> Iterator[Found]:
    """An estimate that has been corrected is given as no estimate."""

    @lru_cache(maxsize=1000)
    def corrected(run_id: str) -> set[int]:
        blocks = ledger.blocks(Selection(run_id), _CORRECTING, with_purged=False)
        return {each.corrects for block in blocks for each in unpacked(run_id, block[3], block[5])}

    waiting: list[tuple[Place, int, Found]] = []
    arrivals = 0  # Merged charges can share a place.
    marks = MARKS["estimated"] if selection.estimated else MARKS.get(selection.kind or "", _ANY)
    blocks = ledger.blocks(selection, marks, with_purged=with_purged)
    for first_at, run_id, _, quarter, account, body in blocks:
        while waiting and waiting[0][0][0] < first_at:
            yield heapq.heappop(waiting)[2]
        for stored in unpacked(run_id, quarter, body):
            if not selection.since <= stored.at < selection.until:
                continue
            is_corrected = stored.estimated and stored.number and stored.number in corrected(run_id)
            posting = stored._replace(estimated=False) if is_corrected else stored
            is_of_kind = selection.kind in (None, posting.kind)
            if is_of_kind and selection.estimated in (None, posting.estimated):
                place, arrivals = (posting.at, run_id, posting.number), arrivals + 1
                heapq.heappush(waiting, (place, arrivals, Found(place, account, posting)))
    while waiting:
        yield heapq.heappop(waiting)[2]


def stored_book(database: Database, run_id: str) -> Book:
    """What the ledger has for a run. This is all there is to go by if its events are damaged."""
    book, terms = Book(), Terms(database, Book())
    for _, _, _, quarter, account, body in _blocks_of_run(database, Selection(run_id), _ANY):
        found = list(unpacked(run_id, quarter, body))
        terms.load([account, *(posting.labels for posting in found)])
        for posting in found:
            book.note_labels(terms.labels(posting.labels))
            book.post(run_id, terms.account(account), posting)
    return book


def _blocks(
    reader: Reader, selection: Selection, marks: int, *, with_purged: bool
) -> Iterator[_Block]:
    if selection.run_id:
        yield from _blocks_of_run(reader, selection, marks)
        return
    where = f"{selection.where()} AND marks & {marks} <> 0"
    if not with_purged:
        where += f" AND marks & {MARKS['purged']} = 0"
    if marks != _ANY and marks >= RARE:
        where += f" AND marks >= {RARE}"
    text = STATEMENTS["blocks"].format(where=where)
    ((earliest, latest),) = reader.query(STATEMENTS["span"], {})
    if earliest is None:
        return
    end = min(selection.until, latest + 1)
    # A filter's blocks may have to be sorted, so each query covers little time where they are many.
    after, width = (max(selection.since // QUARTER * QUARTER, earliest), ids.LOWEST, -1), 1
    while after[0] < end:
        quarter = after[0] // QUARTER
        horizon = min((quarter + width) * QUARTER, end)
        rows = reader.query(
            text,
            {
                **selection.facets,
                **dict(zip(("first_at", "after_id", "after_part"), after, strict=True)),
                "from_quarter": quarter,
                "to_quarter": -(-horizon // QUARTER),
                "horizon": horizon,
                "since": selection.since,
                "limit": _BLOCKS_AT_ONCE,
            },
        )
        yield from rows
        if len(rows) == _BLOCKS_AT_ONCE:
            after, width = rows[-1][:3], max(width // 4, 1)
        else:
            after, width = (horizon, ids.LOWEST, -1), width * 4


def _blocks_of_run(reader: Reader, selection: Selection, marks: int) -> list[_Block]:
    text = STATEMENTS["blocks_of_run"].format(where=selection.where())
    return reader.query(text, {**selection.facets, "run_id": selection.run_id, "marks": marks})
