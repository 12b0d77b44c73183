"""What names stand for in a database: definitions, and shared budgets."""

from collections.abc import Sequence
from typing import NamedTuple

from ...domain.budgets import templates
from ...domain.budgets.meters import MISSING, SHARED, TREE_COST, meter
from ...domain.commands import settings
from ...domain.definitions.definition import Definition
from ...domain.definitions.routing import Routing
from ...domain.errors import ArgumentError, WorkflowNotFoundError
from ...domain.events.settings import DefinitionPublished, SharedBudgetSet
from ...domain.run.aggregate import Run
from ...domain.values import ids
from ...infrastructure.event_log.reader import LogReader
from ...infrastructure.projections import meter_table
from ...infrastructure.store import Store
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
        self._template_prefixes: tuple[str, ...] = ()

    def has(self, blueprint: Blueprint) -> bool:
        return blueprint.definition.hash in self._recorded

    def record(self, blueprint: Blueprint) -> Entry:
        """Store a definition and those that it pins."""
        for entry in self.unrecorded(blueprint):
            self.record_entry(entry)
        return Entry(blueprint.definition, blueprint.routing)

    def unrecorded(self, blueprint: Blueprint) -> list[Entry]:
        """What the database may lack, each after the definitions that it pins."""
        if self.has(blueprint):
            return []
        blueprint.definition.check_complete()
        entries = [entry for child in blueprint.children for entry in self.unrecorded(child)]
        entries.append(Entry(blueprint.definition, blueprint.routing))
        return list({entry.definition.hash: entry for entry in entries}.values())

    def record_entry(self, entry: Entry) -> None:
        definition, store = entry.definition, self._store
        if definition.hash in self._recorded:
            return
        try:
            store.definition(definition.hash)
        except WorkflowNotFoundError:
            store.change_setting(
                ids.stream_id("definition", definition.hash),
                lambda setting: settings.record_definition(setting, definition),
            )
        store.change_setting(
            _stream_id(definition.name), lambda setting: settings.publish_if_first(setting, *entry)
        )
        self._recorded.add(definition.hash)

    def publish(self, blueprint: Blueprint) -> None:
        entry, name = self.record(blueprint), blueprint.definition.name
        self._store.change_setting(
            _stream_id(name),
            lambda setting: settings.publish(setting, self._publications(name), *entry),
        )

    def set_current(self, name: str, definition_hash: str, reason: str) -> None:
        definition = self._store.definition(definition_hash)
        if definition.name != name:
            raise WorkflowNotFoundError(
                f"The definition {definition_hash} is of {definition.name!r}, not of {name!r}."
            )
        routings = {
            blueprint.definition.hash: blueprint.routing
            for blueprint in self._registry.workflows
            if blueprint.definition.name == name
        }
        routing = routings.get(definition_hash) or [Routing(), *routings.values()][-1]
        self._store.change_setting(
            _stream_id(name),
            lambda setting: settings.set_current(
                setting, self._publications(name), definition, reason, routing
            ),
        )

    def current(self, name: str, version: str | None = None) -> Entry:
        found = find(self._store, self._registry, name, version)
        return self.record(found) if isinstance(found, Blueprint) else found

    def resolve(self, name: str, definition_hash: str | None, routing: Routing | None) -> Entry:
        """What a step or a schedule starts: the definition that it pins, or else the current."""
        if definition_hash is None:
            return self.current(name)
        return Entry(self._store.definition(definition_hash), routing or Routing())

    def require_shared_budgets(self, names: Sequence[str], log: LogReader | None = None) -> None:
        """A misspelt name would otherwise be a budget with no limit. None is ever removed."""
        log = log or self._store
        for name in names:
            if name in self._shared_budgets or name.startswith(self._template_prefixes):
                continue
            if log.latest(ids.stream_id(SHARED, name), SharedBudgetSet):
                self._shared_budgets.add(name)
                continue
            found = meter_table.names(log.reader, templates.KIND)
            self._template_prefixes = tuple(templates.pattern_of(each)[:-1] for each in found)
            if not name.startswith(self._template_prefixes):
                raise ArgumentError(
                    f"There is no shared budget {name!r}. Make it with app.set_shared_budget or "
                    "app.set_budget_template, or with: reins budget set"
                )

    def require_budgets_of(self, run: Run) -> None:
        """An imported run may name budgets that this database lacks, and would stop on them."""
        self.require_shared_budgets(run.progress.origin.shared_budgets)
        readings = meter_table.readings(self._store.database)
        for head in run.progress.origin.trees:
            if readings[meter(TREE_COST, head)].ceiling == MISSING:
                raise ArgumentError(
                    f"Run {run.id} is under the tree limits of run {head}, which is not in this "
                    "database. Import that run first, with: reins workflow import"
                )

    def _publications(self, name: str) -> list[DefinitionPublished]:
        return self._store.stream(_stream_id(name), DefinitionPublished)


def find(log: LogReader, registry: Registry, name: str, version: str | None) -> Entry | Blueprint:
    """The name's current definition, or its latest with this version, or else the app's own."""
    if version is None:
        latest = log.latest(_stream_id(name), DefinitionPublished)
        events = [latest] if latest else []
    else:
        events = log.stream(_stream_id(name), DefinitionPublished)
    for event in reversed(events):
        definition = log.definition(event.definition_hash)
        if version in (None, definition.version):
            return Entry(definition, event.routing)
    for blueprint in reversed(registry.workflows):
        if blueprint.definition.name == name and version in (None, blueprint.definition.version):
            return blueprint
    at = "" if version is None else f" at the version {version!r}"
    raise WorkflowNotFoundError(
        f"There is no workflow named {name!r}{at}. "
        "Register it with app.register, and start a worker, which publishes it. "
        "If its runs were imported, choose a definition with set_current."
    )


def _stream_id(name: str) -> str:
    return ids.stream_id("workflow", name)
