"""The stored format has a version, and the script `NNNN_*.sql` takes it from the one before."""

from importlib.resources import files

from ...domain.errors import DatabaseError
from . import sql

_FORMAT_TABLE = """
CREATE TABLE reins_format (version integer NOT NULL, key_check text);
INSERT INTO reins_format (version) VALUES (0);
"""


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
    return [*known[version:], f"UPDATE reins_format SET version = {len(known)};"]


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
