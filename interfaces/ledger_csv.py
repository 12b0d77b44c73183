"""Usage and charges as lines of CSV, the same on the command line and in the dashboard."""

import json
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal

from ..application.history import exports
from ..domain.budgets.ledger import Charge, Usage
from ..domain.budgets.units import CostUnit
from .csv_text import Cell, line


def usage(keys: Sequence[str], rows: Sequence[Usage], unit: CostUnit) -> Iterator[str]:
    quantities = sorted({name for row in rows for name in row.quantities})
    headings = [*keys, *_cost_headings(unit)]
    yield line(headings + [f"quantity:{name}" if name in headings else name for name in quantities])
    for row in rows:
        yield line([*row.keys, *_cost(row, unit), *(row.quantities.get(n, 0) for n in quantities)])


def charges(found: Iterable[Charge], unit: CostUnit) -> Iterator[str]:
    others = [name for name in Charge.__annotations__ if name != "cost_units"]
    yield line([*others, *_cost_headings(unit)])
    for charge in found:
        yield line([*_cells(charge, others), *_cost(charge, unit)])


def _cells(charge: Charge, names: Sequence[str]) -> Iterator[Cell]:
    for value in map(exports.record(charge).get, names):
        is_nested = isinstance(value, dict | list | bool)
        yield json.dumps(value, ensure_ascii=False) if is_nested else value


def _cost_headings(unit: CostUnit) -> list[str]:
    return ["cost_units", "usd"] if unit.is_usd else ["cost_units"]


def _cost(of: Usage | Charge, unit: CostUnit) -> list[Cell]:
    return [of.cost_units, Decimal(f"{of.cost_units}E-6")] if unit.is_usd else [of.cost_units]
