"""Which file a SQLite URL names, and how it is opened."""

import math
import os
import re
import sqlite3
from pathlib import Path
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote, urlsplit

from ...domain.errors import ArgumentError
from ..logger import logger

_BUSY_SECONDS = 30.0
_MOST_BUSY_SECONDS = 2_000_000  # SQLite counts milliseconds in 32 bits, and wraps to no wait.
_MODES = ("ro", "rw", "rwc")
# These tune the connections of whoever else uses the URL, and change nothing about the file.
_NOT_FOR_US = {
    *("cache", "cached_statements", "charset", "check_same_thread"),
    *("detect_types", "isolation_level", "uri"),
}
_QUERY = re.compile(r"\?(\w*|\w+=[^/?]*)$")


class Options(NamedTuple):
    busy_seconds: float = _BUSY_SECONDS
    mode: str = "rwc"


USUAL = Options()


def connect(path: Path, options: Options) -> sqlite3.Connection:
    return sqlite3.connect(
        f"{path.as_uri()}?mode={options.mode}",
        uri=True,
        timeout=options.busy_seconds,
        isolation_level=None,
        check_same_thread=False,
    )


def read_url(rest: str, whole_url: str) -> tuple[Path, Options]:
    if not rest.startswith("/") or "\0" in rest:
        raise _no_file()
    name, *query = _QUERY.split(rest[1:])
    parameters = dict(parse_qsl("".join(query), keep_blank_values=True))
    if name.startswith("file:"):
        name = unquote(urlsplit(name).path)
    path = Path.home() / name[2:] if name.startswith("~/") else Path(name)
    literal = Path(whole_url.partition(":///")[2])
    if literal != path and os.path.isfile(literal):  # noqa: PTH113 (Path's raises for a long name)
        logger.warning(
            "Using the file %r, which Reins 0.1.0 named after all of the URL, and not %r. "
            "The manual's upgrade steps say how to rename it.",
            *(str(literal), str(path)),
        )
        return literal, USUAL
    if name in ("", ":memory:") or parameters.get("mode") == "memory":
        raise _no_file()
    return path, _options(parameters)


def _options(parameters: dict[str, str]) -> Options:
    for name in sorted(parameters.keys() - _NOT_FOR_US - {"timeout", "mode"}):
        raise ArgumentError(
            f"A SQLite URL cannot have the parameter {name!r}. Reins reads timeout and mode."
        )
    if (mode := parameters.get("mode", "rwc")) not in _MODES:
        raise ArgumentError(f"The mode in a SQLite URL must be one of {', '.join(_MODES)}.")
    try:
        seconds = float(parameters.get("timeout", _BUSY_SECONDS))
    except ValueError:
        seconds = math.nan
    if not seconds >= 0:
        raise ArgumentError("The timeout in a SQLite URL must be a number of seconds, 0 or more.")
    return Options(min(seconds, _MOST_BUSY_SECONDS), mode)


def _no_file() -> ArgumentError:
    return ArgumentError(
        "A SQLite URL needs three slashes and the path of a file, as in sqlite:///reins.db. "
        "A database in memory would not be durable."
    )
