"""Storing chunks on PostgreSQL. The procedures are in `chunks.sql`."""

from collections.abc import Sequence

from pydantic_core import to_json

from ..database.keys import Key
from ..database.writes import Row, announcing, notice_rows
from .connection import Connection
from .rekeying import guarded

_ENROL = "CALL reins_enrol(CAST(:attempts AS jsonb), NULL)"
_APPEND = (
    "CALL reins_append("
    "CAST(:writes AS jsonb), CAST(:bodies AS bytea), CAST(:notices AS jsonb), NULL)"
)


def enrol(connection: Connection, attempts: Sequence[Row]) -> list[list[str] | None]:
    ((topics,),) = connection.fetch(_ENROL, {"attempts": to_json(attempts).decode()})
    return list(topics)


def append(connection: Connection, writes: Sequence[Row], key: Key | None) -> set[tuple[str, int]]:
    """As in a commit, the bodies travel as one string of bytes, and each row has their lengths."""
    rows, bodies, start = [], list[bytes](), 1
    for write in writes:
        body, checkpoint = write["body"], write["checkpoint"] or b""
        rows.append(write | {"start": start, "body": len(body), "checkpoint": len(checkpoint)})
        bodies += body, checkpoint
        start += len(body) + len(checkpoint)
    notices = notice_rows(announcing(writes))
    parameters = {"writes": to_json(rows).decode(), "notices": to_json(notices).decode()}
    ((refused,),) = connection.fetch(
        guarded(_APPEND, key), {**parameters, "bodies": b"".join(bodies)}
    )
    return set(map(tuple, refused))
