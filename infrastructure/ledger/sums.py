"""Adding the ledger up. Whole quarters of an hour come from its sums, and the rest from blocks."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import datetime, tzinfo
from functools import cache
from itertools import product
from typing import Any

from ...domain.budgets.ledger import LABEL, Usage
from ..database.base import Reader
from . import reading
from .postings import COST, QUARTER, Line, Sums, add_up
from .reading import STATEMENTS, Ledger, Selection, Terms

Rows = list[Sequence[Any]]
"""Each has the values of some columns of a `Line`, an amount, and how many charges made it."""

_COLUMNS = {
    **dict.fromkeys(("shared_budget", "tenant", "workflow"), "account"),
    **dict.fromkeys(("day", "month"), "quarter"),
    "step": "step",
}


def columns_for(by: Sequence[str]) -> list[str]:
    return [*dict.fromkeys(_COLUMNS.get(key, "labels") for key in by), "measure"]


def read(ledger: Ledger, selection: Selection, columns: list[str]) -> Rows:
    """Some rows take back a part of others, so the ledger must be that of one moment."""
    if selection.run_id or selection.estimated or not (reader := ledger.stored):
        return _from_blocks(ledger, selection, columns)
    if selection.estimated is False:
        estimates = _from_blocks(ledger, replace(selection, estimated=True), columns)
        return read(ledger, replace(selection, estimated=None), columns) + _negated(estimates)
    if selection.since >= selection.until:
        return []
    start, end = (
        _nearest_quarter(reader, selection, at) for at in (selection.since, selection.until)
    )
    where = selection.where() + (" AND kind = :kind" if selection.kind else "")
    span = {"from_quarter": start // QUARTER, "to_quarter": end // QUARTER, "kind": selection.kind}
    text = STATEMENTS["sums"].format(where=where, columns=", ".join(columns))
    rows: Rows = reader.query(text, {**selection.facets, **span})
    if ledger.unstored.postings:
        whole_quarters = replace(selection, since=start, until=end)
        rows += _from_blocks(Ledger(None, ledger.unstored), whole_quarters, columns)
    for since, until in ((selection.since, start), (end, selection.until)):
        if since != until:
            edge = replace(selection, since=min(since, until), until=max(since, until))
            found = _from_blocks(ledger, edge, columns)
            rows += found if since < until else _negated(found)
    return rows


def grouped(rows: Rows, by: Sequence[str], zone: tzinfo, terms: Terms) -> list[Usage]:
    columns = columns_for(by)
    digests = [at for at, column in enumerate(columns) if column in ("account", "labels")]
    terms.load({row[at] for row in rows for at in digests})
    readers = [
        (columns.index(_COLUMNS.get(key, "labels")), cache(_key_reader(key, zone, terms)))
        for key in by
    ]
    amounts = defaultdict[tuple[str | None, ...], Counter[str]](Counter)
    charges = Counter[tuple[tuple[str | None, ...], str]]()
    for *values, measure, amount, count in rows:
        for keys in product(*[keys_of(values[at]) for at, keys_of in readers]):
            amounts[keys][measure] += int(amount)
            charges[keys, measure] += count
    found = []
    for keys in sorted(amounts, key=lambda keys: [(key is None, key) for key in keys]):
        sums = {name: n for name, n in sorted(amounts[keys].items()) if n or charges[keys, name]}
        if sums:
            found.append(Usage(keys, sums.pop(COST, 0), sums))
    return found


def _key_reader(key: str, zone: tzinfo, terms: Terms) -> Callable[[Any], Sequence[str | None]]:
    def day(quarter: int) -> str:
        return datetime.fromtimestamp(quarter * QUARTER // 10**6, zone).date().isoformat()

    readers: dict[str, Callable[[Any], Sequence[str | None]]] = {
        "shared_budget": lambda account: terms.account(account).shared_budgets or [None],
        "tenant": lambda account: [terms.account(account).tenant or None],
        "workflow": lambda account: [terms.account(account).workflow],
        "step": lambda step: [step],
        "day": lambda quarter: [day(quarter)],
        "month": lambda quarter: [day(quarter)[:7]],
    }
    return readers.get(key, lambda labels: [terms.labels(labels).get(key.removeprefix(LABEL))])


def _nearest_quarter(reader: Reader, selection: Selection, at: int) -> int:
    """The start or the end of this time's quarter, whichever has fewer blocks in between."""
    start = at // QUARTER * QUARTER
    if at == start:
        return at
    span = {"at": at, "quarter": at // QUARTER, "start": start, "horizon": start + QUARTER}
    text = STATEMENTS["blocks_around"].format(where=selection.where())
    ((before, after),) = reader.query(text, {**selection.facets, **span})
    return start if before <= after else start + QUARTER


def _from_blocks(ledger: Ledger, selection: Selection, columns: list[str]) -> Rows:
    sums: Sums = {}
    for _, account, posting in reading.postings(ledger, selection, with_purged=True):
        add_up(sums, account, [posting])
    places = [Line._fields.index(column) for column in columns]
    return [[*(line[at] for at in places), *figures] for line, figures in sums.items()]


def _negated(rows: Rows) -> Rows:
    return [[*values, -amount, -charges] for *values, amount, charges in rows]
