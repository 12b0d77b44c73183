"""Copying a run: into this database, or into a new run that takes another course."""

import secrets
from collections.abc import Mapping, Sequence
from typing import Any

from ...domain import arguments
from ...domain.budgets import nested_trees
from ...domain.commands import controls, copying, settings
from ...domain.errors import IdempotencyConflictError, InvalidExportError, RunStateError
from ...domain.events.copies import Forked
from ...domain.events.steps import WorkflowsStarted
from ...domain.run.aggregate import Run, RunEvent
from ...domain.scheduling import mail
from ...domain.values import ids
from ...domain.values.ids import RunId
from ...domain.values.state import Update
from ...infrastructure.commit import copied_runs
from ...infrastructure.database.writes import Conflict, Write
from ...infrastructure.maintenance import after_purges, reimports
from ..history import imports
from ..history.run_history import History
from ..runtime import Runtime
from ..sessions import starting
from . import covered_trees


def import_run(runtime: Runtime, document: Mapping[str, Any]) -> str:
    store, export = runtime.store, imports.read(document)
    run, origin = export.run, export.run.progress.origin
    run.new_events = list(export.history.events)
    if origin.parent_id in {row[0] for row in runtime.database.fetch("descendants", id=run.id)}:
        raise InvalidExportError(f"Run {run.id} would be its own ancestor.")

    def require_absent() -> None:
        if next(store.events.get(run.id, limit=1), None):
            raise RunStateError(f"Run {run.id} is already in this database.")

    def explain(conflict: Conflict) -> None:
        """Any other conflict is over a definition that someone else has just recorded."""
        require_absent()
        if mail.holds_session(run):
            starting.require_free(store, run, "imported")
        if conflict.kind == "key":
            raise IdempotencyConflictError(
                f"Run {run.id} cannot be imported: its key {origin.idempotency_key!r} "
                "belongs to another run here."
            )

    require_absent()  # Or a purge could come between the search for its tombstone and the commit.
    reversal = reimports.reconcile(store, run)
    counted, paid_holds = reversal[:2] if reversal else ([], ())
    copying.import_run(run, runtime.clock.now(), paid_holds)
    for write in store.writer.tries(explain):
        if reversal:
            store.save_setting(reversal.stream, write)
        for definition in export.definitions:
            setting = store.setting(ids.stream_id("definition", definition.hash))
            settings.record_definition(setting, definition)
            store.save_setting(setting, write)
        copied_runs.save(run, write)
        reimports.take_off_excess(store, run, counted, write)
    return run.id


def fork(
    runtime: Runtime, run_id: RunId, at: int | None, state: object, fork_id: str | None = None
) -> str:
    """A caller who may have to ask again chooses `fork_id`. A repeat then changes nothing."""
    store, update = runtime.store, Update.of_data(state, "The fork's state")
    at = None if at is None else arguments.count(at, "at")
    history = History.of(runtime, run_id).up_to(at)
    source, events, now = history.run(), history.events, store.clock.now()
    runtime.catalog.require_budgets_of(source)
    lineage = copying.lineage_of(source, _usage_beneath(runtime, source, events))
    fork_id = fork_id or ids.new_run_id(now, secrets.randbits(62))
    run = copying.fork(fork_id, source.definition, events, lineage, update, now)
    if covered_trees.may_be_within_one(source):
        covered_trees.meter_around(runtime, source)
        trees = runtime.load(source.id).progress.origin.trees
        controls.join_trees(run, tuple(head for head in trees if head != source.id))
    copied_runs.save(run, write := Write())
    if (conflict := store.writer.commit(write)) and not any(store.events.get(run.id, limit=1)):
        raise RunStateError(f"The fork was refused by {conflict.kind} {conflict.subject}.")
    return run.id


def _usage_beneath(runtime: Runtime, source: Run, events: Sequence[RunEvent]) -> tuple[int, int]:
    """A fork that heads a tree gets meters of its own, which must not start from nothing."""
    origin = source.progress.origin
    if not nested_trees.has_limit(source.progress.budget.limits):
        return 0, 0
    # Through a line of forks, each child was started by the run that the next `Forked` names.
    cost_units, descendants, children = 0, 0, set[str]()
    for event in (*events, None):
        if isinstance(event, WorkflowsStarted):
            children.update(event.run_ids)
        elif event is None or isinstance(event, Forked):
            own_id = source.id if source.version > origin.lineage.version else origin.lineage.run_id
            cost, count = after_purges.usage_beneath(
                runtime.store, event.source_id if event else own_id, children
            )
            cost_units, descendants, children = cost_units + cost, descendants + count, set()
            if event and event.version == origin.lineage.version + 1:  # The original may be gone.
                cost_units = max(cost_units, origin.lineage.descendants_cost_units)
                descendants = max(descendants, origin.lineage.descendants_started_workflows)
    return cost_units, descendants
