"""Every column whose values are encrypted when there is a key."""

from typing import NamedTuple


class SealedColumn(NamedTuple):
    table: str
    name: str
    key: tuple[str, ...]
    """The columns that find one row, in the order of an index on both databases."""


SEALED_COLUMNS = (
    SealedColumn("reins_inbox", "letter", ("stream_id", "number")),
    SealedColumn("reins_mailbox", "body", ("token", "session_id")),
    SealedColumn("reins_events", "state", ("notification_id",)),
    SealedColumn("reins_stream_snapshots", "state", ("originator_id",)),
    SealedColumn("reins_terms", "body", ("digest",)),
    SealedColumn("reins_chunks", "body", ("run_id", "position")),
    SealedColumn("reins_emitters", "checkpoint", ("run_id", "visit", "task")),
)


class Replacement(NamedTuple):
    key: tuple[object, ...]
    old: bytes
    new: bytes
