"""Charges as they are stored.

A row for each would cost a third as much again as its step did. So a run's charges are packed into
blocks, and what many of them share, an account or a set of labels, is stored once as a term.
Sums are kept by the quarter of an hour, at which a day begins in every time zone.
"""

import base64
import json
import zlib
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import lru_cache
from hashlib import blake2b
from typing import Any, NamedTuple

import cbor2

from ...domain.budgets.ledger import Kind
from ...domain.errors import DatabaseError
from ...domain.values import cbor
from ..database.writes import Row

QUARTER = 900 * 10**6
"""In microseconds, as all times here are."""
COST = ""
"""The measure of a sum of cost units. Any other is the name of a quantity."""

MARKS = {"step": 1, "hold": 2, "purged": 4, "correction": 8, "compensation": 16, "estimated": 32}
"""Say what a block has in it. An index holds the blocks with one of the rare marks."""
RARE = MARKS["correction"]

_NUMBERS_PER_BLOCK = 128
_WINDOW = 10  # A kilobyte. With zlib's checksum, or a flipped bit would change a charge.
_TERMS = json.JSONEncoder(sort_keys=True, separators=(",", ":"))
_UNREADABLE = (cbor2.CBORError, zlib.error, ValueError, TypeError)


class DamagedLedgerError(DatabaseError):
    def __init__(self, cause: str) -> None:
        super().__init__(f"In the ledger, {cause}. Restore it with: reins projections rebuild")


class Account(NamedTuple):
    """What a run's charges have in common. A correction's lacks the budgets that do not follow."""

    workflow: str
    tenant: str
    shared_budgets: tuple[str, ...]

    def facets(self) -> list[tuple[str, str]]:
        """What a filter finds it by."""
        budgets = [("shared_budget", name) for name in self.shared_budgets]
        return [("workflow", self.workflow), ("tenant", self.tenant), *budgets]

    def without(self, budgets: Collection[str]) -> "Account":
        left = tuple(name for name in self.shared_budgets if name not in budgets)
        return self._replace(shared_budgets=left)


class Posting(NamedTuple):
    number: int
    """The second half of the charge's id."""
    at: int
    step: str
    cost_units: int
    kind: Kind = "step"
    labels: str = ""
    """Their digest."""
    quantities: dict[str, int] = {}  # noqa: RUF012 (never changed)
    estimated: bool = False
    """As it was charged. A correction does not change this."""
    corrects: int = 0
    charges: int = 1
    """How many it stands for. A purge merges them."""


_DEFAULTS = Posting(0, 0, "", 0)[4:]


class Line(NamedTuple):
    """Names one sum."""

    account: str
    quarter: int
    step: str
    kind: str
    labels: str
    measure: str


Sums = dict[tuple[str, int, str, str, str, str], tuple[int, int]]
"""By the fields of a `Line`: the amount, and how many charges made it."""


class Book:
    """The charges that some events made, until they are stored or compared."""

    def __init__(self) -> None:
        self.postings: dict[tuple[str, Account], list[Posting]] = {}
        """By the id of their run, or of the tombstone that stands for it."""
        self.label_sets: dict[str, dict[str, str]] = {}

    def post(self, stream_id: str, account: Account, posting: Posting) -> None:
        self.postings.setdefault((stream_id, account), []).append(posting)

    def note_labels(self, labels: dict[str, str]) -> str:
        if not labels:
            return ""
        self.label_sets[digest := _digest_of_labels(*labels.items())] = labels
        return digest

    def add(self, other: "Book") -> None:
        self.label_sets |= other.label_sets
        for key, postings in other.postings.items():
            self.postings.setdefault(key, []).extend(postings)

    def entries(self) -> Iterator[tuple[str, Account, Posting]]:
        for (stream_id, account), postings in self.postings.items():
            for posting in postings:
                yield stream_id, account, posting

    def sums(self) -> Sums:
        sums: Sums = {}
        for (_, account), postings in self.postings.items():
            add_up(sums, digest_of(account), postings)
        return sums

    def blocks(self) -> list[Row]:
        """A row is added to the one with its key, if there is one."""
        blocks: dict[tuple[str, int, int], tuple[Account, list[Posting]]] = {}
        accounts = Counter[str]()  # A tombstone has many, and its charges have no numbers.
        for (stream_id, account), postings in self.postings.items():
            accounts[stream_id] += 1
            for posting in postings:
                number = posting.number
                part = number // _NUMBERS_PER_BLOCK if number else accounts[stream_id]
                if posting.corrects:  # Its account may be its own, and a block has only one.
                    part = -number
                if (key := (stream_id, posting.at // QUARTER, part)) not in blocks:
                    blocks[key] = account, []
                blocks[key][1].append(posting)
        return [_block(*key, *contents) for key, contents in blocks.items()]

    def terms(self) -> dict[str, bytes]:
        accounts = {digest_of(account): _term(account) for account in self._accounts()}
        return accounts | {digest: _term(labels) for digest, labels in self.label_sets.items()}

    def facets(self) -> list[Row]:
        return [
            {"facet": facet, "name": name, "account": digest_of(account)}
            for account in self._accounts()
            for facet, name in account.facets()
        ]

    def _accounts(self) -> set[Account]:
        return {account for _, account in self.postings}


def add_up(sums: Sums, account: str, postings: Iterable[Posting]) -> None:
    for _, at, step, cost_units, kind, labels, quantities, _, _, count in postings:
        total, charges = sums.get(
            line := (account, at // QUARTER, step, kind, labels, COST), (0, 0)
        )
        sums[line] = total + cost_units, charges + count
        for name, amount in quantities.items() if quantities else ():
            total, charges = sums.get(line := (*line[:-1], name), (0, 0))
            sums[line] = total + amount, charges + count


def sum_rows(sums: Sums) -> list[Row]:
    columns = (*Line._fields, "amount", "charges")
    return [dict(zip(columns, line + figures, strict=True)) for line, figures in sums.items()]


def unpacked(stream_id: str, quarter: int, body: bytes) -> Iterator[Posting]:
    try:
        for number, offset, *rest in _items(_inflated(body)):
            yield Posting(number, quarter * QUARTER + offset, *rest)
    except _UNREADABLE:
        raise DamagedLedgerError(f"the charges of {stream_id} cannot be read") from None


def are_alike(first: bytes, second: bytes) -> bool:
    """Whether two bodies hold the same. How they are cut up depends on the follower's pages."""
    try:
        return first == second or _inflated(first) == _inflated(second)
    except _UNREADABLE:
        return False


def _inflated(body: bytes) -> bytes:
    pieces = _items(body)
    if not pieces or b"".join(map(cbor2.dumps, pieces)) != body:
        raise ValueError("The block is empty, or has bytes outside its pieces.")
    return b"".join([zlib.decompress(piece, _WINDOW) for piece in pieces])


def _items(sequence: bytes) -> Any:
    return cbor2.loads(b"\x9f" + sequence + b"\xff")


@lru_cache(maxsize=4096)
def digest_of(account: Account) -> str:
    return _digest(_term(account))


@lru_cache(maxsize=4096)
def _digest_of_labels(*labels: tuple[str, str]) -> str:
    return _digest(_term(dict(labels)))


def read_term(digest: str, term: bytes) -> Any:
    if _digest(term) != digest:
        raise ValueError("The term does not match its digest.")
    return json.loads(term)


def _term(value: Account | Mapping[str, str]) -> bytes:
    return _TERMS.encode(value).encode()


def _digest(term: bytes) -> str:
    """Tombstones hold these, so it can never be made another way."""
    return base64.urlsafe_b64encode(blake2b(term, digest_size=15).digest()).decode()


def _block(
    stream_id: str, quarter: int, part: int, account: Account, postings: list[Posting]
) -> Row:
    marks, items, times = 0 if postings[0].number else MARKS["purged"], [], []
    for posting in postings:
        number, at, step, cost_units, kind, _, _, estimated, _, _ = posting
        marks |= MARKS[kind] | (MARKS["estimated"] if estimated else 0)
        item, rest = (number, at % QUARTER, step, cost_units), posting[4:]
        items.append(item if rest == _DEFAULTS else item + rest)
        times.append(at)
    # With no head, so that more can be added to the end.
    packed = cbor2.dumps(items)[cbor.head_size(len(items)) :]
    return {
        "run_id": stream_id,
        "quarter": quarter,
        "part": part,
        "account": digest_of(account),
        "first_at": min(times),
        "last_at": max(times),
        "marks": marks,
        "body": cbor2.dumps(zlib.compress(packed, wbits=_WINDOW)),
    }
