"""Copying a run: into this database, or into a new run that takes another course."""

import secrets
from collections.abc import Mapping, Sequence
from typing import Any

from ...domain import arguments
from ...domain.commands import copying, settings
from ...domain.errors import IdempotencyConflictError, InvalidExportError, RunStateError
from ...domain.events.copies import Forked
from ...domain.events.steps import WorkflowsStarted
from ...domain.run.aggregate import Run, RunEvent
from ...domain.values import ids
from ...domain.values.ids import RunId
from ...domain.values.state import Update
from ...infrastructure.commit import copied_runs
from ...infrastructure.database.writes import Conflict, Write
from ...infrastructure.projections import run_list
from ..history import imports
from ..history.run_history import History
from ..runtime import Runtime


def import_run(runtime: Runtime, document: Mapping[str, Any]) -> str:
    store, export = runtime.store, imports.read(document)
    run, origin = export.run, export.run.progress.origin
    copying.import_run(run, export.history.events, runtime.clock.now())
    if origin.parent_id in {row[0] for row in runtime.database.fetch("descendants", id=run.id)}:
        raise InvalidExportError(f"Run {run.id} would be its own ancestor.")

    def explain(conflict: Conflict) -> None:
        """Any other conflict is over a definition that someone else has just recorded."""
        if next(store.events.get(run.id, limit=1), None):
            raise RunStateError(f"Run {run.id} is already in this database.")
        if conflict.kind == "key":
            raise IdempotencyConflictError(
                f"Run {run.id} cannot be imported: its key {origin.idempotency_key!r} "
                "belongs to another run here."
            )

    for write in store.writer.tries(explain):
        for definition in export.definitions:
            setting = store.setting(ids.stream_id("definition", definition.hash))
            settings.record_definition(setting, definition)
            store.save_setting(setting, write)
        copied_runs.save(runtime.database, run, write)
    return run.id


def fork(runtime: Runtime, run_id: RunId, at: int | None, state: object) -> str:
    store, update = runtime.store, Update.of_data(state, "The fork's state")
    at = None if at is None else arguments.count(at, "at")
    history = History.of(runtime, run_id).up_to(at)
    source, events, now = history.run(), history.events, store.clock.now()
    runtime.catalog.require_budgets_of(source)
    lineage = copying.lineage_of(source, _usage_beneath(runtime, source, events))
    fork_id = ids.new_run_id(now, secrets.randbits(62))
    run = copying.fork(fork_id, source.definition, events, lineage, update, now)
    copied_runs.save(runtime.database, run, write := Write())
    if conflict := store.writer.commit(write):
        raise RunStateError(f"The fork was refused by {conflict.kind} {conflict.subject}.")
    return run.id


def _usage_beneath(runtime: Runtime, source: Run, events: Sequence[RunEvent]) -> tuple[int, int]:
    """A fork that heads a tree gets meters of its own, which must not start from nothing."""
    origin = source.progress.origin
    if source.id not in origin.trees:
        return 0, 0
    parents = {source.id, origin.lineage.run_id or source.id}
    parents.update(event.source_id for event in events if isinstance(event, Forked))
    starts = (event for event in events if isinstance(event, WorkflowsStarted))
    children = {child_id for event in starts for child_id in event.run_ids}
    return run_list.usage_beneath(runtime.database, parents, children)
