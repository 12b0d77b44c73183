"""Telling an edit of a JSON document from what an editor or `jq` does to it unasked."""

import sys
import unicodedata
from datetime import datetime
from decimal import Decimal
from typing import Any

from ...domain.arguments import MAX_COUNT, path_step, shown


def first_edit(given: Any, written: Any, needed: Any, path: str) -> str | None:
    """Where `given` departs from what was `written`. It may lack the keys that `needed` lacks."""
    if isinstance(written, dict) and isinstance(given, dict):
        for key in given.keys() - written.keys():
            return f"{_at(path, key)} was added"
        for key in needed.keys() - given.keys():
            return f"{_at(path, key)} was removed"
        parts = (
            (given[k], written[k], needed.get(k, _bare(written[k])), _at(path, k)) for k in given
        )
    elif isinstance(written, list) and isinstance(given, list) and len(given) == len(written):
        rows = enumerate(zip(given, written, needed, strict=True))
        parts = ((*row, f"{path}[{index}]") for index, row in rows)
    elif _is_same(given, written):
        return None
    else:
        return f"{path} is {shown(given)}, and was {shown(written)}"
    return next(filter(None, (first_edit(*part) for part in parts)), None)


def _bare(default: Any) -> Any:
    """A part that is at its default may lack the fields that were added to it since."""
    return {} if isinstance(default, dict) else default


def _at(path: str, key: object) -> str:
    return (path + path_step(key)).removeprefix(".")


def _is_same(given: object, written: object) -> bool:
    if isinstance(given, str) and isinstance(written, str):
        return given == written or _meaning(given) == _meaning(written)
    if type(given) not in (int, float) or type(written) not in (int, float):
        return type(given) is type(written) and given == written
    assert isinstance(written, int | float)
    if abs(written) <= MAX_COUNT or given == written:
        return given == written
    # Most JSON tools keep a number as a double, and write the fewest digits that identify it.
    double = float(max(-sys.float_info.max, min(written, sys.float_info.max)))
    return given in (double, int(Decimal(repr(double))))


def _meaning(text: str) -> object:
    """Some tools write times in their own zone, or accents as separate characters."""
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        return unicodedata.normalize("NFC", text)
    return moment if moment.tzinfo else text
