"""Database URLs as people write them: for SQLAlchemy, in any case, or in a file of variables.

No message repeats one, since there is no telling where a password might be in it.
"""

import re
from typing import Literal, NamedTuple

from ...domain.errors import ArgumentError

_SCHEME = re.compile(r"(sqlite|postgresql|postgres)(?:\+(\w+))?://(.*)", re.IGNORECASE | re.DOTALL)
_PLAIN_SQLITE_DRIVERS = ("pysqlite", "aiosqlite")


class Url(NamedTuple):
    dialect: Literal["sqlite", "postgresql"]
    rest: str
    """What follows `://`."""


def read(url: object) -> Url:
    if not isinstance(url, str):
        raise ArgumentError(
            f"A database URL must be text, as in sqlite:///reins.db, not {type(url).__qualname__}."
        )
    text = url.strip()
    if text[:1] in "\"'" and text[-1:] == text[:1]:  # `docker run --env-file` keeps them.
        text = text[1:-1].strip()
    if not (match := _SCHEME.fullmatch(text)):
        raise ArgumentError(
            "Reins keeps its data in SQLite or PostgreSQL, so a database URL must look like "
            "sqlite:///relative.db, sqlite:////absolute.db or postgresql://user@host/name."
        )
    scheme, driver, rest = match.groups()
    if scheme.lower() != "sqlite":
        return Url("postgresql", rest)
    if driver and driver.lower() not in _PLAIN_SQLITE_DRIVERS:
        raise ArgumentError(
            f"Reins cannot use the driver {driver!r}. It opens a plain SQLite file, "
            "as in sqlite:///reins.db."
        )
    return Url("sqlite", rest)
