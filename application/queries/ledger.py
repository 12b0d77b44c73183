"""Asking what was charged. Each answer has all that was committed before it was asked for."""

import asyncio
from collections.abc import AsyncIterator, Callable, Generator, Iterator, Mapping, Sequence
from datetime import datetime, tzinfo
from functools import partial
from itertools import islice
from typing import Any, TypedDict, get_args

from ...domain import arguments
from ...domain.arguments import shown
from ...domain.budgets.ledger import KEYS, LABEL, MAX_NAME_LENGTH, Charge, Kind, Usage
from ...domain.errors import ArgumentError
from ...domain.values import ids
from ...domain.values.ids import RunId
from ...infrastructure.database.base import Result
from ...infrastructure.ledger import reading, sums
from ...infrastructure.ledger.postings import Book
from ...infrastructure.ledger.reading import FOREVER, Ledger, Place, Selection, Terms
from ...infrastructure.maintenance.reading import Moment
from ...infrastructure.statistics import counting
from ..runtime import Runtime

_FACETS = ("shared_budget", "tenant", "workflow")
_CHARGES_AT_ONCE = 1000


class ChargeFilters(TypedDict, total=False):
    run_id: RunId | None
    shared_budget: str | None
    workflow: str | None
    tenant: str | None
    kind: Kind | None
    estimated: bool | None
    since: datetime | None
    until: datetime | None


def charges(
    runtime: Runtime, filters: Mapping[str, Any], after: Place | None = None
) -> Iterator[Charge]:
    selection = _selection(filters, 0 if after is None else after[0])
    database = runtime.database
    unstored = (
        Book() if _catch_up(runtime) else _at_one_moment(runtime, partial(_unstored, runtime))
    )
    ledger = Ledger(None if database.is_behind else database, unstored)
    return reading.charges(ledger, Terms(database, unstored), selection, after)


class ChargeStream:
    """The same for a coroutine, whose loop must not wait for a page."""

    def __init__(self, runtime: Runtime, filters: Mapping[str, Any]) -> None:
        self._open = partial(charges, runtime, filters)

    def __await__(self) -> Generator[Any, None, list[Charge]]:
        return asyncio.to_thread(lambda: [*self._open()]).__await__()

    async def __aiter__(self) -> AsyncIterator[Charge]:
        found = await asyncio.to_thread(self._open)
        while batch := await asyncio.to_thread(lambda: [*islice(found, _CHARGES_AT_ONCE)]):
            for charge in batch:
                yield charge


def usage(
    runtime: Runtime, by: Sequence[str], timezone: str | tzinfo, filters: Mapping[str, Any]
) -> list[Usage]:
    keys, zone, selection = _keys(by), arguments.time_zone(timezone), _selection(filters)
    is_level = _catch_up(runtime)

    def read(moment: Moment) -> tuple[sums.Rows, Book]:
        unstored = Book() if is_level else _unstored(runtime, moment)
        ledger = Ledger(None if moment.is_behind else moment, unstored)
        return sums.read(ledger, selection, sums.columns_for(keys)), unstored

    rows, unstored = _at_one_moment(runtime, read)
    return sums.grouped(rows, keys, zone, Terms(runtime.database, unstored))


def _catch_up(runtime: Runtime) -> bool:
    """False for a read-only copy, and for an older format, which a query does not upgrade."""
    database = runtime.database
    return not (database.is_old() or database.is_read_only()) and counting.catch_up(runtime.store)


def _unstored(runtime: Runtime, moment: Moment) -> Book:
    after = 0 if moment.is_behind else moment.positions.tallied
    return counting.unstored_charges(runtime.database, moment, after)


def _at_one_moment(runtime: Runtime, read: Callable[[Moment], Result]) -> Result:
    database = runtime.database
    return database.patiently(
        lambda: database.at_one_moment(lambda scan: read(Moment(database, scan)))
    )


def _keys(by: object) -> tuple[str, ...]:
    if not isinstance(by, list | tuple):
        raise ArgumentError(f"by must be a list of keys, such as ['day'], not {shown(by)}.")
    for key in by:
        is_label = isinstance(key, str) and key.startswith(LABEL)
        if not (0 < len(key) - len(LABEL) <= MAX_NAME_LENGTH if is_label else key in KEYS):
            known = ", ".join(map(repr, (*KEYS, f"{LABEL}NAME")))
            raise ArgumentError(f"Usage cannot be summed by {shown(key)}. The keys are {known}.")
        if by.count(key) > 1:
            raise ArgumentError(f"by has {key!r} twice.")
    return tuple(by)


def _selection(filters: Mapping[str, Any], earliest: int = 0) -> Selection:
    for name in filters.keys() - ChargeFilters.__annotations__.keys():
        known = ", ".join(ChargeFilters.__annotations__)
        raise ArgumentError(f"There is no filter {name!r}. The filters are {known}.")
    given = {name: value for name, value in filters.items() if value is not None}
    if not isinstance(estimated := given.get("estimated"), bool | None):
        raise ArgumentError(f"estimated must be True or False, not {shown(estimated)}.")
    since, until = (
        min(max(ids.to_microseconds(arguments.moment(given[name], name)), 0), FOREVER)
        if name in given
        else end
        for name, end in (("since", 0), ("until", FOREVER))
    )
    return Selection(
        run_id=ids.run_id(given["run_id"]) if "run_id" in given else None,
        facets={name: arguments.name(given[name], name) for name in _FACETS if name in given},
        kind=arguments.choice(given["kind"], "kind", get_args(Kind)) if "kind" in given else None,
        estimated=estimated,
        since=max(since, earliest),
        until=until,
    )
