"""CSV for spreadsheets, in which users' text stays text."""

import csv
import io
import re
from collections.abc import Iterable
from decimal import Decimal

Cell = str | int | Decimal | None

_FORMULA = re.compile("[\t\r\n]|\\s*[=+\\-@\uff1d\uff0b\uff0d\uff20]")


def line(cells: Iterable[Cell]) -> str:
    """A spreadsheet would run text that starts like a formula, so that gets a `'` before it."""
    text = io.StringIO()
    csv.writer(text).writerow(
        f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell for cell in cells
    )
    return text.getvalue().removesuffix("\r\n")
