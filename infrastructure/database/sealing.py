"""Which parts of a write are encrypted. A database seals them just before it stores them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from .keys import Key
from .writes import Row, Write

_FIELDS = {
    "mail": ("body",),
    "chunks": ("body", "checkpoint"),
    "terms": ("body",),
    "tombstone": ("state",),
}


def has_bodies(sections: Mapping[str, Sequence[Row]]) -> bool:
    return any(map(sections.get, _FIELDS))


def rows(key: Key, section: str, plain: Sequence[Row]) -> list[Row]:
    fields = _FIELDS[section]
    return [row | {name: key.seal(row[name]) for name in fields if row[name]} for row in plain]


def sections(key: Key, plain: Mapping[str, list[Row]]) -> dict[str, list[Row]]:
    return {**plain, **{name: rows(key, name, plain[name]) for name in _FIELDS if name in plain}}


def batch(key: Key, plain: Write) -> Write:
    events, snapshots = (
        [row._replace(state=key.seal(row.state)) for row in stored]
        for stored in (plain.events, plain.snapshots)
    )
    sealed = replace(plain, events=events, snapshots=snapshots, rows=plain.rows.copy())
    sealed.rows.update(sections(key, plain.rows))
    return sealed
