"""The stored format has a version, and the script `NNNN_*.sql` takes it from the one before."""

import re
from importlib.resources import files

from ...domain.errors import DatabaseError
from . import sql

_FORMAT_TABLE = """
CREATE TABLE reins_format (version integer NOT NULL, key_check text);
INSERT INTO reins_format (version) VALUES (0);
"""
_FIRST_NAMES = {
    "reins_stream_snapshots": "reins_snapshots",
    "reins_stream_turns": "reins_turns",
    "reins_queue_pauses": "reins_paused_queues",
    "reins_count_position": "reins_tally_position",
    "reins_load_streams": "reins_load",
}
_RENAMED = re.compile("|".join(_FIRST_NAMES))


def scripts(package: str) -> list[str]:
    found = sorted(files(package).joinpath("migrations").iterdir(), key=lambda file: file.name)
    return [file.read_text(encoding="utf-8") for file in found if file.name.endswith(".sql")]


def upgrade(package: str, version: int, where: str, *, may_create: bool) -> list[str]:
    """What brings a database up to date from this version, in one transaction. 0 is empty."""
    known = scripts(package)
    if version > len(known):
        raise DatabaseError(
            f"{where} has format {version}, and this release of Reins reads formats up to "
            f"{len(known)}. It was left untouched. Upgrade Reins to use it."
        )
    if version == len(known):
        return []
    if version == 0 and not may_create:
        raise no_database(where)
    if version == 0:  # The first script's views are the same on both databases.
        known[0] = _FORMAT_TABLE + known[0] + sql.script(__package__, "views.sql")
    if version == 1:
        known[1] += sql.script(package, "fence.sql")
    return [*known[version:], f"UPDATE reins_format SET version = {len(known)};"]


def with_first_names(statement: str) -> str:
    """As it reads the first format. `fence.sql` says why some things have been renamed since."""
    return _RENAMED.sub(lambda found: _FIRST_NAMES[found[0]], statement)


class NotAllowedError(DatabaseError):
    """The tables must be made or upgraded, and this connection has no right to do that."""

    def __init__(self, where: str, cause: object, way_out: str, *, is_upgrade: bool) -> None:
        task = (
            "upgrade its tables, as it must before it writes," if is_upgrade else "make its tables"
        )
        super().__init__(f"Reins cannot {task} in {where}: {cause}. {way_out}")


def no_database(where: str) -> DatabaseError:
    return DatabaseError(
        f"There is no Reins database at {where}. A worker or a dispatch makes one."
    )
