"""Checking a long list of plain data, such as a conversation, with no Python for each member.

It goes a level at a time, and gives up at anything unusual. The codec then looks at each member.
"""

from collections.abc import Sequence
from itertools import chain
from typing import Any, NamedTuple

SHORTEST_WORTH_IT = 12

_MOST_IN_A_LEVEL = 200_000
"""No other thread runs during one pass over a level."""
_PLAIN_TYPES = frozenset({dict, list, str, int, float, bool, type(None)})


class Extent(NamedTuple):
    least_bytes: int
    height: int
    """How many levels of containers lie below the list."""


def extent(values: list[Any], most: Extent) -> Extent | None:
    """None unless the list can be stored as it is, and within those bounds."""
    level, size = values, len(values)
    if size > _MOST_IN_A_LEVEL:
        return None
    for height in range(most.height + 1):
        kinds = set(map(type, level))
        if not kinds <= _PLAIN_TYPES:
            return None
        texts, numbers, dicts, lists = (_only(k, level, kinds) for k in (str, int, dict, list))
        members = 2 * sum(map(len, dicts)) + sum(map(len, lists))
        size += members + sum(map(len, texts)) + sum(map(int.bit_length, numbers)) // 16
        if size > most.least_bytes or members > _MOST_IN_A_LEVEL or not _are_unicode(texts):
            return None
        if not (dicts or lists):
            return Extent(size, height)
        level = [*chain.from_iterable(chain(dicts, map(dict.values, dicts), lists))]
    return None


def _only(kind: type, level: list[Any], kinds: set[type]) -> Sequence[Any]:
    if kind not in kinds:
        return ()
    return level if len(kinds) == 1 else [*filter(kind.__instancecheck__, level)]


def _are_unicode(texts: Sequence[str]) -> bool:
    if not (joined := "".join(texts)).isascii():
        try:
            joined.encode()
        except UnicodeEncodeError:
            return False
    return True
