"""Streams, runs and definitions, read through one connection or pool."""

from functools import lru_cache
from typing import TypeVar

from eventsourcing.persistence import EventStore

from ...domain.budgets.units import CostUnit
from ...domain.commands.settings import COST_UNIT_STREAM
from ...domain.definitions.definition import Definition
from ...domain.errors import DamagedStreamError, WorkflowNotFoundError
from ...domain.events.settings import CostUnitSet, DefinitionRecorded
from ...domain.model import Event
from ...domain.values import ids
from ..database.base import Reader
from . import mapper
from .recorder import Recorder
from .run_repository import Runs

AnEvent = TypeVar("AnEvent", bound=Event)


class LogReader:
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

    def cost_unit(self) -> CostUnit:
        latest = self.latest(COST_UNIT_STREAM, CostUnitSet)
        return CostUnit(latest.unit if latest else None)

    def _read_definition(self, definition_hash: str) -> Definition:
        event = self.latest(ids.stream_id("definition", definition_hash), DefinitionRecorded)
        if event is None:
            raise WorkflowNotFoundError(f"No definition has the hash {definition_hash!r}.")
        if event.definition.hash != definition_hash:
            raise DamagedStreamError(event.originator_id, 1, "the definition's hash differs")
        return event.definition
