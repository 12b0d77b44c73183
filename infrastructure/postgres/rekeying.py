"""What `reins rekey` needs of PostgreSQL."""

from collections.abc import Sequence

from pydantic_core import to_json

from ..database import sql
from ..database.sealed_columns import SEALED_COLUMNS, Replacement, SealedColumn
from .connection import Connection

_STATEMENTS = sql.statements(__package__, "rekeying.sql")


def replace(
    connection: Connection, column: SealedColumn, replacements: Sequence[Replacement]
) -> int:
    text = _STATEMENTS["replace"].format(
        table=column.table,
        column=column.name,
        has_key=" AND ".join(f"t.{name} = k.{name}" for name in column.key),
    )
    keys, olds, news = zip(*replacements, strict=True)
    named = [to_json(dict(zip(column.key, key, strict=True))).decode() for key in keys]
    ((count,),) = connection.fetch(text, {"keys": named, "olds": [*olds], "news": [*news]})
    return int(count)


def open_writers(connection: Connection) -> set[str]:
    tables = [column.table for column in SEALED_COLUMNS]
    return {name for (name,) in connection.fetch(_STATEMENTS["open_writers"], {"tables": tables})}
