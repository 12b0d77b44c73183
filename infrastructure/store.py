"""One database, with everything that reads and writes it."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, TypeVar

from eventsourcing.persistence import EventStore

from ..domain import ids
from ..domain.definition import Definition
from ..domain.errors import WorkflowNotFoundError
from ..domain.events.base import Event
from ..domain.events.settings import DefinitionRecorded
from . import mapper
from .borrowed import Borrowed
from .database import Database, Reader
from .recorder import Recorder
from .runs import Runs
from .writer import Writer
from .writes import Write

AnEvent = TypeVar("AnEvent", bound=Event)


class Shelf:
    """The streams, as one connection or pool sees them."""

    def __init__(self, reader: Reader) -> None:
        self.reader = reader
        self.events: EventStore[str] = EventStore(mapper.Mapper(), Recorder(reader))
        self.definition = lru_cache(maxsize=1024)(self._read_definition)
        self.runs = Runs(reader, self.events, self.definition)

    def stream(self, stream_id: str, kind: type[AnEvent]) -> list[AnEvent]:
        return [event for event in self.events.get(stream_id) if isinstance(event, kind)]

    def latest(self, stream_id: str, kind: type[AnEvent]) -> AnEvent | None:
        events = self.events.get(stream_id, desc=True, limit=1)
        return next((event for event in events if isinstance(event, kind)), None)

    def _read_definition(self, definition_hash: str) -> Definition:
        event = self.latest(ids.stream_id("definition", definition_hash), DefinitionRecorded)
        if event is None:
            raise WorkflowNotFoundError(f"No definition has the hash {definition_hash!r}.")
        if event.definition.hash != definition_hash:
            raise mapper.DamagedStreamError(event.originator_id, 1, "the definition's hash differs")
        return event.definition


class Store(Shelf):
    def __init__(self, database: Database) -> None:
        super().__init__(database)
        self.database = database
        self.clock = database.clock
        self.writer = Writer(database)

    def through(self, connection: object) -> Shelf:
        """As a user's open transaction sees it."""
        return Shelf(Borrowed(self.database, connection))

    def append(
        self,
        write: Write,
        stream_id: str,
        latest: Event | None,
        kind: Callable[..., AnEvent],
        **fields: Any,
    ) -> AnEvent:
        """Add to the write the event that follows `latest`, in a stream that is not a run's."""
        version, now = latest.version if latest else 0, self.clock.now()
        event = kind(
            originator_id=stream_id, originator_version=version + 1, timestamp=now, **fields
        )
        write.expect(stream_id, version)
        write.events.append(mapper.to_row(event))
        return event

    def record_definition(self, definition: Definition) -> None:
        try:
            self.definition(definition.hash)
        except WorkflowNotFoundError:
            write, stream_id = Write(), ids.stream_id("definition", definition.hash)
            fields = {"definition_hash": definition.hash, "definition": definition}
            self.append(write, stream_id, None, DefinitionRecorded, **fields)
            self.writer.commit(write)  # The one possible objection is that it is there already.
