"""What names stand for in a database: definitions, and shared budgets."""

from typing import NamedTuple

from ..domain import ids
from ..domain.definition import Definition
from ..domain.errors import ArgumentError, WorkflowNotFoundError
from ..domain.events.settings import DefinitionPublished, SharedBudgetSet
from ..domain.meters import SHARED
from ..domain.routing import Routing
from ..infrastructure.store import Store
from ..infrastructure.writes import Write
from .blueprint import Blueprint
from .registry import Registry


class Entry(NamedTuple):
    definition: Definition
    routing: Routing


class Catalog:
    def __init__(self, store: Store, registry: Registry) -> None:
        self._store = store
        self._registry = registry
        self._recorded: set[str] = set()
        self._shared_budgets: set[str] = set()

    def has(self, blueprint: Blueprint) -> bool:
        return blueprint.definition.hash in self._recorded

    def record(self, blueprint: Blueprint) -> Entry:
        """Store a definition and those that it pins. A name's very first is its current one."""
        definition = blueprint.definition
        if definition.hash not in self._recorded:
            definition.check_complete()
            for child in blueprint.children:
                self.record(child)
            self._store.record_definition(definition)
            while not self._publications(definition.name):
                self._publish(None, definition, blueprint.routing)
            self._recorded.add(definition.hash)
        return Entry(definition, blueprint.routing)

    def publish(self, blueprint: Blueprint) -> None:
        """Only a first publication counts, so an old worker's restart changes nothing."""
        definition, routing = self.record(blueprint)
        while True:
            events = self._publications(definition.name)
            if any((e.definition_hash, e.routing) == (definition.hash, routing) for e in events):
                return
            self._publish(events[-1], definition, routing)

    def set_current(self, name: str, definition_hash: str, reason: str) -> None:
        definition = self._store.definition(definition_hash)
        if definition.name != name:
            raise WorkflowNotFoundError(
                f"The definition {definition_hash} is of {definition.name!r}, not of {name!r}."
            )
        while (events := self._publications(name))[-1].definition_hash != definition_hash:
            earlier = (e.routing for e in reversed(events) if e.definition_hash == definition_hash)
            self._publish(events[-1], definition, next(earlier, events[-1].routing), reason)

    def current(self, name: str, version: str | None = None) -> Entry:
        """The name's current definition, or the latest with this version."""
        if version is None:
            latest = self._store.latest(_stream_id(name), DefinitionPublished)
            events = [latest] if latest else []
        else:
            events = self._publications(name)
        for event in reversed(events):
            definition = self._store.definition(event.definition_hash)
            if version in (None, definition.version):
                return Entry(definition, event.routing)
        for blueprint in reversed(self._registry.workflows):
            if blueprint.definition.name == name and version in (
                None,
                blueprint.definition.version,
            ):
                return self.record(blueprint)
        at = "" if version is None else f" at the version {version!r}"
        raise WorkflowNotFoundError(
            f"There is no workflow named {name!r}{at}. "
            "Register it with app.register, and start a worker, which publishes it."
        )

    def resolve(self, name: str, definition_hash: str | None, routing: Routing | None) -> Entry:
        """What a step or a schedule starts: the definition that it pins, or else the current."""
        if definition_hash is None:
            return self.current(name)
        return Entry(self._store.definition(definition_hash), routing or Routing())

    def require_shared_budget(self, name: str | None) -> None:
        """A misspelt name would otherwise be a budget with no limit."""
        if name is not None and name not in self._shared_budgets:
            if not self._store.latest(ids.stream_id(SHARED, name), SharedBudgetSet):
                raise ArgumentError(
                    f"There is no shared budget {name!r}. "
                    "Make it with app.set_shared_budget, or with: reins budget set"
                )
            self._shared_budgets.add(name)

    def _publications(self, name: str) -> list[DefinitionPublished]:
        return self._store.stream(_stream_id(name), DefinitionPublished)

    def _publish(
        self,
        latest: DefinitionPublished | None,
        definition: Definition,
        routing: Routing,
        reason: str = "",
    ) -> None:
        """This can lose a race, so callers read again until they see what they want."""
        write, name = Write(), definition.name
        fields = {"definition_hash": definition.hash, "routing": routing, "reason": reason}
        self._store.append(
            write, _stream_id(name), latest, DefinitionPublished, workflow=name, **fields
        )
        self._store.writer.commit(write)


def _stream_id(name: str) -> str:
    return ids.stream_id("workflow", name)
