"""A snapshot is only a cache of a fold. One under another topic, or unreadable, is passed over."""

from collections.abc import Callable
from functools import cache

from pydantic import TypeAdapter

from ..domain.definition import Definition
from ..domain.progress import Progress
from ..domain.run import Run
from . import bodies
from .writes import Stored

PREFIX = "reins:Snapshot"
_TOPIC = f"{PREFIX}.1"  # Change the number with the shape of Progress.


@cache
def _adapter() -> TypeAdapter[Progress]:
    return TypeAdapter(Progress)


def take(run: Run) -> Stored:
    progress = _adapter().dump_python(run.progress)
    body = bodies.pack([run.definition.hash, run.created_on, run.modified_on, progress])
    return Stored(run.id, run.version, _TOPIC, body)


def restore(stored: Stored, definition: Callable[[str], Definition]) -> Run | None:
    if stored.topic != _TOPIC:
        return None
    try:
        definition_hash, created_on, modified_on, fields = bodies.unpack(stored.state)
        progress = _adapter().validate_python(fields)
    except (ValueError, TypeError):
        return None
    times = (created_on, modified_on)
    return Run.restore(
        stored.stream_id, stored.version, times, definition(definition_hash), progress
    )
