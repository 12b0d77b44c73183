"""A snapshot is only a cache of a fold. One under another topic, or unreadable, is passed over."""

from collections.abc import Callable
from datetime import datetime
from functools import cache

from pydantic import TypeAdapter

from ...domain.definitions.definition import Definition
from ...domain.run.aggregate import Run
from ...domain.run.progress import Progress
from ..database.writes import Stored
from . import bodies

PREFIX = "reins:Snapshot"
_TOPIC = f"{PREFIX}.1"  # Change the number with the shape of Progress.

_Contents = tuple[str, datetime, datetime, Progress]
"""The definition's hash, the times of the first and the last event, and the fold."""


@cache
def _adapter() -> TypeAdapter[_Contents]:
    return TypeAdapter(_Contents)


def take(run: Run) -> Stored:
    contents = run.definition.hash, run.created_on, run.modified_on, run.progress
    return Stored(
        run.id, run.version, _TOPIC, bodies.pack(_adapter().dump_python(contents, by_alias=True))
    )


def restore(stored: Stored, definition: Callable[[str], Definition]) -> Run | None:
    if stored.topic != _TOPIC:
        return None
    try:
        contents = _adapter().validate_python(bodies.unpack(stored.state))
        definition_hash, created_on, modified_on, progress = contents
        pinned = definition(definition_hash)
    except (ValueError, TypeError, LookupError):
        return None
    return Run.restore(
        stored.stream_id, stored.version, (created_on, modified_on), pinned, progress
    )
