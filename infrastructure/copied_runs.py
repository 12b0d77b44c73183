"""Storing a run whose events happened earlier: an import, or a fork."""

from bisect import bisect_left
from collections.abc import Collection, Iterable, Sequence

from ..domain import calendar, gauges, ids, meters
from ..domain.definition import Definition
from ..domain.events.base import RunEvent
from ..domain.events.lifecycle import Dispatched
from ..domain.events.settings import DefinitionRecorded
from ..domain.run import Run
from . import meters as stored_meters
from . import sql
from .runs import Tracked
from .store import Store
from .writes import Write

_STATEMENTS = sql.statements(__package__, "history.sql")


def write_of(store: Store, run: Run, definitions: Iterable[Definition] = ()) -> Write:
    """Every event of the run is still among its new ones. This leaves them there."""
    write = Write()
    for definition in definitions:
        stream_id = ids.stream_id("definition", definition.hash)
        if not store.latest(stream_id, DefinitionRecorded):
            fields = {"definition_hash": definition.hash, "definition": definition}
            store.append(write, stream_id, None, DefinitionRecorded, **fields)
    run.new_events = events = Tracked.new(run).save(write)
    for draw in write.rows.get("draws", ()):
        draw["is_strict"] = False  # It has been spent, whether or not it fits.
        if meters.kind_and_owner(draw["meter"])[0] == meters.SHARED:
            draw["spent"] -= _spent_in_past_periods(store, draw["meter"], run.definition, events)
    return write


def usage_beneath(
    store: Store, parent_ids: Iterable[str], child_ids: Collection[str]
) -> tuple[int, int]:
    """What these children and their descendants have spent, and how many the descendants are."""
    found = [
        row
        for parent_id in parent_ids
        for row in store.database.query(_STATEMENTS["subtrees"], {"id": parent_id})
        if row[0] in child_ids
    ]
    return sum(row[1] for row in found), sum(row[2] for row in found)


def _spent_in_past_periods(
    store: Store, meter: str, definition: Definition, events: Sequence[RunEvent]
) -> int:
    reading, per, zone = stored_meters.read(store.database, meter)
    if not (per and zone and reading.frees_at):
        return 0
    past = bisect_left(
        events, reading.frees_at, key=lambda event: calendar.period_end(per, zone, event.timestamp)
    )
    if not past or not isinstance(events[0], Dispatched):
        return 0
    run = Run.begin(events[0], definition)
    for event in events[1:past]:
        run.fold(event)
    return gauges.shares(run)[meter].spent
