"""Runs the statements of `commit.sql` over a batch, inside the caller's transaction."""

import json
import sqlite3
from collections.abc import Sequence
from typing import Any

from ..database import sql
from ..database.writes import Conflict, Write

_STATEMENTS = sql.statements(__package__, "commit.sql")


def _stage(stage: str) -> list[tuple[str, str]]:
    named = ((name.split("."), text) for name, text in _STATEMENTS.items())
    return [(parts[1], text) for parts, text in named if parts[0] == stage]


_PREPARE, _OBJECT, _APPLY = _stage("prepare"), _stage("object"), _stage("apply")


def apply(connection: sqlite3.Connection, batch: Write, now: float) -> list[Conflict]:
    sections: dict[str, Sequence[Any]] = {"events": batch.events, "snapshots": batch.snapshots}
    sections |= batch.rows
    if periods := sections.get("new_periods"):
        drawn = {"drawn_meters": json.dumps([row["meter"] for row in sections["draws"]])}
        sections["new_periods"] = [row | drawn for row in periods]

    def rows(section: str, text: str) -> Sequence[Any]:
        found = sections.get(section, ())
        return [row | {"now": now} for row in found] if found and ":now" in text else found

    def run(statements: list[tuple[str, str]]) -> None:
        for section, text in statements:
            if found := rows(section, text):
                connection.executemany(text, found)

    run(_PREPARE)
    conflicts = [
        Conflict(*conflict)
        for section, text in _OBJECT
        for row in rows(section, text)
        for conflict in connection.execute(text, row)
    ]
    if not conflicts:
        run(_APPLY)
        return []
    for row in rows("streams", _STATEMENTS["take_turn"]):
        if row["turn"] and ("stream", row["id"]) in conflicts:
            connection.execute(_STATEMENTS["take_turn"], row)
    return conflicts
