"""The one loop that folds a history into a run."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator

from eventsourcing.domain import OriginatorVersionError

from ..definitions.definition import Definition
from ..errors import DamagedStreamError
from ..model import Event
from ..run.aggregate import Run, RunEvent
from .lifecycle import Dispatched

FindDefinition = Callable[[str], Definition]
"""Gives the definition that has a hash."""


def folds(
    events: Iterable[Event], find_definition: FindDefinition, run: Run | None = None
) -> Iterator[tuple[RunEvent, Run]]:
    """Each event, with the run just after it. It is the same run every time.

    The events follow on from `run` or, without one, are its first.
    """
    for event in events:
        try:
            if run is None and isinstance(event, Dispatched) and event.version == 1:
                run = event.begin(find_definition(event.definition_hash))
            elif run is not None and isinstance(event, RunEvent):
                run.fold(event)
            else:
                raise OriginatorVersionError(event.version, run.version + 1 if run else 1)
        except (OriginatorVersionError, LookupError, AttributeError, TypeError) as error:
            cause = f"it does not follow from the events before it ({error!r})"
            raise DamagedStreamError(event.originator_id, event.version, cause) from error
        yield event, run


def folded(events: Iterable[Event], find_definition: FindDefinition, run: Run | None = None) -> Run:
    """The run after the last of the events."""
    last = deque(folds(events, find_definition, run), maxlen=1)
    run = last[0][1] if last else run
    assert run is not None
    return run
