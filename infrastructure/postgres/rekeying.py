"""What `reins rekey` needs of PostgreSQL."""

import re
from collections.abc import Sequence
from functools import cache

from pydantic_core import to_json

from ..database import sql
from ..database.keys import Key
from ..database.sealed_columns import SEALED_COLUMNS, Replacement, SealedColumn
from .connection import Connection

_STATEMENTS = sql.statements(__package__, "rekeying.sql")
_BODIES = re.compile(r"CAST\((?::body AS bytea|:bodies AS bytea|:document AS jsonb)\)")


def guarded(call: str, key: Key | None) -> str:
    """A call of a procedure, which fails if the key that sealed its bodies has been retired."""
    return _guarded(call, key.fingerprint) if key else call


@cache
def _guarded(call: str, fingerprint: str) -> str:
    text, count = _BODIES.subn(rf"reins_sealed(\g<0>, '{fingerprint}')", call)
    assert count == 1
    return text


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
