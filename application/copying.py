"""Copying a run: out of a database, into one, or into a new run that takes another course."""

import secrets
from collections.abc import Mapping, Sequence
from typing import Any

from ..domain import arguments, ids
from ..domain.commands import forking
from ..domain.errors import IdempotencyConflictError, InvalidExportError, RunStateError
from ..domain.events.base import RunEvent
from ..domain.events.copies import Forked, Imported
from ..domain.events.steps import WorkflowsStarted
from ..domain.ids import RunId
from ..domain.run import Run
from ..domain.state import Update
from ..infrastructure import copied_runs
from . import exports, imports
from .core import Core
from .replays import History


class Copying(Core):
    def export(self, run_id: RunId) -> dict[str, Any]:
        """The run as JSON that loses nothing: its status, its definitions and its `events`."""
        store, events = self._store, self._history(run_id).events
        run = store.runs.project(events)
        children = exports.pinned_children(run.definition, events, store.definition)
        return exports.document(run, events, children)

    def import_run(self, document: Mapping[str, Any]) -> str:
        """Load an export under its own id, whole or not at all. An unfinished run is paused."""
        store, export = self._store, imports.read(document)
        run, origin = export.run, export.run.progress.origin
        run.new_events = list(export.history.events)
        if not run.has_ended:
            run.at(store.clock.now()).record(Imported)
        if origin.parent_id in {row[0] for row in store.database.fetch("descendants", id=run.id)}:
            raise InvalidExportError(f"Run {run.id} would be its own ancestor.")
        # The loop is for a definition that someone else records at the same moment.
        while objection := store.writer.commit(
            copied_runs.write_of(store, run, export.definitions)
        ):
            if next(store.events.get(run.id, limit=1), None):
                raise RunStateError(f"Run {run.id} is already in this database.")
            if objection.kind == "key":
                raise IdempotencyConflictError(
                    f"Run {run.id} cannot be imported: its key {origin.idempotency_key!r} "
                    "belongs to another run here."
                )
        return run.id

    def fork(self, run_id: RunId, at: int | None = None, state: object = None) -> str:
        """Start a run that goes on from the event `at`, or the latest, with `state` merged in."""
        store, update = self._store, Update.of_data(state, "The fork's state")
        at = None if at is None else arguments.count(at, "at")
        events = self._history(run_id).up_to(at).events
        source, now = store.runs.project(events), store.clock.now()
        self._catalog.require_shared_budget(source.progress.origin.routing.charge_to)
        lineage = forking.lineage_of(source, self._usage_beneath(source, events))
        fork_id = ids.new_run_id(now, secrets.randbits(62))
        run = forking.fork(fork_id, source.definition, events, lineage, update, now)
        if objection := store.writer.commit(copied_runs.write_of(store, run)):
            raise RunStateError(f"The fork was refused by {objection.kind} {objection.subject}.")
        return run.id

    def _history(self, run_id: RunId) -> History:
        events = self._store.runs.history(self._inbox.absorb_for(run_id))
        return History(self._store.runs.project(events[:1]).definition, events)

    def _usage_beneath(self, source: Run, events: Sequence[RunEvent]) -> tuple[int, int]:
        """A fork that heads a tree gets meters of its own, which must not start from nothing."""
        origin = source.progress.origin
        if source.id not in origin.trees:
            return 0, 0
        parents = {source.id, origin.lineage.run_id or source.id}
        parents.update(event.source_id for event in events if isinstance(event, Forked))
        starts = (event for event in events if isinstance(event, WorkflowsStarted))
        children = {child_id for event in starts for child_id in event.run_ids}
        return copied_runs.usage_beneath(self._store, parents, children)
