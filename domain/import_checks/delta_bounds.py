"""Making an imported event whole, if its deltas are such as Reins would have stored."""

from itertools import pairwise

from ..definitions.steps.base import RESULT
from ..events.base import WithDeltas
from ..events.tasks import ItemCompleted
from ..events.whole_values import RecentResults, made_whole
from ..run.aggregate import Run, RunEvent
from ..values import cbor, notes


def checked_whole(event: RunEvent, run: Run, results: RecentResults) -> RunEvent:
    """The arguments are those of `made_whole`. Raises `ValueError`."""
    if not (isinstance(event, WithDeltas) and (deltas := event.deltas)):
        return made_whole(event, run, results)
    if _values(event).keys() & deltas.keys() or _lone_value(event):
        raise ValueError("it has a value both whole and as a delta")
    for delta in deltas.values():
        # Copying a part twice would let a few bytes stand for any number.
        places = [at for piece in delta.pieces if isinstance(piece, tuple) for at in piece]
        if any(first > second for first, second in pairwise([0, *places])):
            raise ValueError("a delta copies parts that overlap")
    whole = made_whole(event, run, results)
    for key, delta in deltas.items():
        is_lone = isinstance(event, ItemCompleted) or key == RESULT
        value = (is_lone and _lone_value(whole)) or _values(whole)[key]
        if (delta.size, delta.length) != (notes.size(value), cbor.split(value)[0]):
            raise ValueError("a delta misstates the size of its value")
    return whole


def _values(event: RunEvent) -> dict[str, bytes]:
    return getattr(event, "put", {})


def _lone_value(event: RunEvent) -> bytes | None:
    return getattr(event, "result", None) or getattr(event, "encoded_output", None)
