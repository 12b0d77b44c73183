"""What Reins needs of the machine and of the database. Anything else is refused with its cause."""

import sqlite3
import sys

from ...domain.errors import DatabaseError, ReinsError
from ..logger import logger

_OLDEST_SQLITE = (3, 35)
_OLDEST_POSTGRES = 12


def require_posix() -> None:
    """Stopping and supervising workers depends on POSIX signals."""
    if sys.platform == "win32":
        raise ReinsError(
            "Reins does not run on Windows: it supports Linux and macOS. Use WSL 2 or a container."
        )


def require_sqlite() -> None:
    if sqlite3.sqlite_version_info < _OLDEST_SQLITE:
        needed, found = (
            ".".join(map(str, version)) for version in (_OLDEST_SQLITE, sqlite3.sqlite_version_info)
        )
        raise DatabaseError(
            f"Reins needs SQLite {needed} or newer, and this Python uses SQLite {found}. "
            "Install a Python that has a newer one."
        )


def require_postgres(major_version: int, where: str) -> None:
    if major_version < _OLDEST_POSTGRES:
        raise DatabaseError(
            f"Reins needs PostgreSQL {_OLDEST_POSTGRES} or newer, "
            f"and {where} is on PostgreSQL {major_version}."
        )


def require_utf8(encoding: str, where: str, *, holds_runs: bool) -> None:
    """The first release did not check, and the runs that it stored must still finish."""
    if encoding.replace("-", "") == "UTF8":
        return
    problem = f"The database {where} has the encoding {encoding}, and Reins needs UTF-8."
    if not holds_runs:
        raise DatabaseError(f"{problem} Make a database with that encoding, and use it instead.")
    logger.warning("%s Names, keys and tags that are not ASCII may be refused.", problem)
