"""What a run's handlers have emitted, as text."""

import json
from itertools import groupby
from typing import NamedTuple

from .....domain.values.plain_json import plain_json
from .....infrastructure.chunks import reading
from .....infrastructure.chunks.reading import Piece
from .....infrastructure.database.base import Database

_LATEST_VALUES = 1000
_LATEST_PAGES = 8
_LATEST_LENGTH = 20_000
_PAGES_AT_ONCE = 16
_BEYOND_EVERY_VISIT = 2**31 - 1


class Passage(NamedTuple):
    """What one attempt emitted."""

    token: int
    step: str
    text: str


class Stretch(NamedTuple):
    passages: list[Passage]
    is_whole: bool
    last: int
    """The number to go on after."""


def latest(database: Database, run_id: str) -> Stretch:
    after = max(reading.number_before(database, run_id, _BEYOND_EVERY_VISIT) - _LATEST_VALUES, 0)
    stretch, room = following(database, run_id, after, _LATEST_PAGES), _LATEST_LENGTH
    passages: list[Passage] = []
    for passage in reversed(stretch.passages):
        if room > 0:
            passages.insert(0, passage._replace(text=passage.text[-room:]))
        room -= len(passage.text)
    return Stretch(passages, stretch.is_whole and not after and room >= 0, stretch.last)


def following(database: Database, run_id: str, after: int, pages: int = _PAGES_AT_ONCE) -> Stretch:
    pieces: list[Piece] = []
    for _ in range(pages):
        (page,) = reading.pages(database, [(run_id, pieces[-1].last if pieces else after)])
        pieces += page.pieces
        if not page.is_full:
            break
    kept = sorted((piece for piece in pieces if piece.body), key=lambda piece: piece.token)
    passages = [
        Passage(token, step, "".join(map(_text, alike)))
        for (token, step), alike in groupby(kept, lambda piece: (piece.token, piece.step))
    ]
    return Stretch(passages, not page.is_full, pieces[-1].last if pieces else after)


def _text(piece: Piece) -> str:
    try:
        values = reading.decoded(piece.body or b"")
    except ValueError:
        return "\n[This part cannot be read.]\n"
    return "".join(
        each if isinstance(each, str) else f"{json.dumps(plain_json(each), ensure_ascii=False)}\n"
        for each in values
    )
