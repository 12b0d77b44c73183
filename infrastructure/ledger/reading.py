"""Listing the ledger's charges in the order of their times, in little memory."""

import heapq
import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import islice
from typing import Any, NamedTuple

from ...domain.budgets.ledger import Charge, charge_id
from ...domain.values import ids
from ..database import sql
from ..database.base import Database, Reader
from .postings import MARKS, QUARTER, RARE, Account, Book, DamagedLedgerError, Posting, unpacked

STATEMENTS = sql.statements(__package__, "statements.sql")
FOREVER = 2**30 * QUARTER

Place = tuple[int, str, int]
"""Where a charge is in the list: its time, its run and its number."""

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


class Terms:
    """Accounts and sets of labels, by their digests."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._known: dict[str, Any] = {}

    def load(self, digests: Iterable[str]) -> None:
        """These can then be asked for, until the next load."""
        if len(self._known) > _MOST_TERMS_KEPT:
            self._known.clear()
        if wanted := {digest for digest in digests if digest and digest not in self._known}:
            text = STATEMENTS[f"terms.{self._database.dialect}"]
            rows = self._database.query(text, {"digests": json.dumps([*wanted])})
            try:
                bodies = dict(rows)
                self._known |= {digest: json.loads(bodies[digest]) for digest in wanted}
            except (KeyError, ValueError):
                self._database.cipher.require_keys()
                raise DamagedLedgerError("an account or a set of labels cannot be read") from None

    def account(self, digest: str) -> Account:
        workflow, tenant, shared_budgets = self._known[digest]
        return Account(workflow, tenant, tuple(shared_budgets))

    def labels(self, digest: str) -> dict[str, str]:
        return dict(self._known[digest]) if digest else {}


def charges(database: Database, selection: Selection, after: Place | None) -> Iterator[Charge]:
    terms, found = Terms(database), postings(database, selection, with_purged=False)
    found = (each for each in found if after is None or each.place > after)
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


def postings(reader: Reader, selection: Selection, *, with_purged: bool) -> Iterator[Found]:
    """An estimate that has been corrected is given as no estimate."""

    @lru_cache(maxsize=1000)
    def corrected(run_id: str) -> set[int]:
        blocks = _blocks_of_run(reader, Selection(run_id), _CORRECTING)
        return {each.corrects for block in blocks for each in unpacked(run_id, block[3], block[5])}

    waiting: list[tuple[Place, int, Found]] = []
    arrivals = 0  # Merged charges can share a place.
    for first_at, run_id, _, quarter, account, body in _blocks(
        reader, selection, with_purged=with_purged
    ):
        while waiting and waiting[0][0][0] < first_at:
            yield heapq.heappop(waiting)[2]
        for stored in unpacked(run_id, quarter, body):
            if not selection.since <= stored.at < selection.until:
                continue
            is_corrected = stored.estimated and stored.number and stored.number in corrected(run_id)
            posting = stored._replace(estimated=False) if is_corrected else stored
            if selection.kind in (None, posting.kind) and selection.estimated in (
                None,
                posting.estimated,
            ):
                place, arrivals = (posting.at, run_id, posting.number), arrivals + 1
                heapq.heappush(waiting, (place, arrivals, Found(place, account, posting)))
    while waiting:
        yield heapq.heappop(waiting)[2]


def stored_book(database: Database, run_id: str) -> Book:
    """What the ledger has for a run. This is all there is to go by if its events are damaged."""
    book, terms = Book(), Terms(database)
    for _, _, _, quarter, account, body in _blocks_of_run(database, Selection(run_id), _ANY):
        found = list(unpacked(run_id, quarter, body))
        terms.load([account, *(posting.labels for posting in found)])
        for posting in found:
            book.note_labels(terms.labels(posting.labels))
            book.post(run_id, terms.account(account), posting)
    return book


def _blocks(reader: Reader, selection: Selection, *, with_purged: bool) -> Iterator[Any]:
    """In the order of their first charges."""
    marks = MARKS["estimated"] if selection.estimated else MARKS.get(selection.kind or "", _ANY)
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


def _blocks_of_run(reader: Reader, selection: Selection, marks: int) -> list[Any]:
    text = STATEMENTS["blocks_of_run"].format(where=selection.where())
    return reader.query(text, {**selection.facets, "run_id": selection.run_id, "marks": marks})
