"""Warning of a tool that writes to its agent's `deps` or `context`.

A replay does not call the tool, so the change is lost. It cannot be made again from a record:
the object may be one that other runs share, and have moved on since.
"""

import logging
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields, is_dataclass
from itertools import islice

from pydantic import BaseModel

_MOST_PARTS = 1000
_SCALARS = (str, bytes, int, float, type(None))

_logger = logging.getLogger("reins")
_warned: set[str] = set()

Place = tuple[object, ...]


@contextmanager
def watched(step: str, name: str, value: object) -> Iterator[None]:
    """`name` is the library's word for the value."""
    if isinstance(value, _SCALARS) or step in _warned:
        yield
        return
    before = _outline(value)
    yield
    after = _outline(value)
    changed = next((at for at in before if at in after and _differs(before[at], after[at])), None)
    if changed is not None:
        _warned.add(step)
        _logger.warning(
            "%s changed while %r ran. A replay does not call the tool, so the change is lost "
            "when a worker restarts. Have the tool return what must last.",
            ".".join(map(str, (name, *changed))),
            step,
        )


def _outline(root: object) -> dict[Place, object]:
    """The parts that are nearest the top. One that has parts itself is given by their number."""
    outline, waiting = dict[Place, object](), deque[tuple[Place, object]]([((), root)])
    while waiting:
        path, value = waiting.popleft()
        size, parts = _parts(value, is_root=not path)
        outline[path] = value if size is None else size
        room = max(_MOST_PARTS - len(outline) - len(waiting), 0)
        waiting.extend(((*path, key), part) for key, part in parts[:room])
    return outline


def _parts(value: object, *, is_root: bool) -> tuple[int | None, list[tuple[object, object]]]:
    """It does not look inside a client or a pool, whose changes are their own affair."""
    if isinstance(value, dict):
        return len(value), [*islice(value.copy().items(), _MOST_PARTS)]
    if isinstance(value, list | tuple):
        return len(value), [*enumerate(value[:_MOST_PARTS])]
    if isinstance(value, set | deque):
        return len(value), []
    if is_dataclass(value):
        names = [field.name for field in fields(value)]
    elif is_root or isinstance(value, BaseModel):
        names = [*getattr(value, "__dict__", ())]
    else:
        return None, []
    public = [(name, getattr(value, name, None)) for name in names if not name.startswith("_")]
    return len(public), [*public]


def _differs(before: object, after: object) -> bool:
    return before is not after and not (
        type(before) is type(after) and type(before) in _SCALARS and before == after
    )
