"""Events as users see them, for a reader that may begin anywhere in a run."""

from ...domain.errors import DamagedStreamError, RunNotFoundError
from ...domain.events.base import WithDeltas
from ...domain.events.whole_values import WholeValues
from ...domain.run.aggregate import RunEvent
from .run_repository import Runs
from .sized_cache import SizedCache

_EVENTS_AT_ONCE = 1000


class WholeEvents:
    """At a run's first delta it reads the run from the start, and from then on it keeps up."""

    def __init__(self, runs: Runs) -> None:
        self._runs = runs
        self._followed = SizedCache[WholeValues]()

    def unless_purged(self, event: RunEvent) -> RunEvent | None:
        """None if it has deltas, and the earlier events have been purged since it was read."""
        try:
            return self.of(event)
        except (DamagedStreamError, RunNotFoundError):
            if self._runs.history(event.originator_id, event.version - 1, event.version):
                raise
            return None if isinstance(event, WithDeltas) and event.deltas else event

    def of(self, event: RunEvent) -> RunEvent:
        run_id, before = event.originator_id, event.version - 1
        values = self._followed.pop(run_id)
        if values is None or values.version > before:
            if not (isinstance(event, WithDeltas) and event.deltas):
                return event
            values = WholeValues(self._runs.find_definition)
        for after in range(values.version, before, _EVENTS_AT_ONCE):
            for earlier in self._runs.history(run_id, after, min(after + _EVENTS_AT_ONCE, before)):
                values.of(earlier)
        whole = values.of(event)
        if not values.has_ended:
            self._followed.keep(run_id, values, values.size)
        return whole
