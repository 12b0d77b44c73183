"""Starting a step's child runs, in the same write as the parent's event: all or none, once."""

import json
from collections.abc import Callable
from datetime import datetime

from ...application.registry.catalog import Catalog, Entry
from ...application.runtime import Runtime
from ...domain.budgets import nested_trees, stacks
from ...domain.commands import children, progression
from ...domain.definitions.steps.children import ChildRequest, Starter
from ...domain.errors import ArgumentError, BudgetExceededError, WorkflowNotFoundError
from ...domain.run.aggregate import Run
from ...domain.run.meter_readings import MeterReadings
from ...domain.run.step_run import StepRun
from ...domain.values import sizes
from ...infrastructure.database.writes import Write
from ...infrastructure.event_log.run_repository import Tracked
from ...infrastructure.logger import logger
from ...infrastructure.tracing import Ending
from ..telemetry.spans import DispatchSpans

_MAX_GROUP_BYTES = 256 * sizes.MIB
_FEW_CHILDREN = 200
_FEW_BYTES = 4 * sizes.MIB


def start_due(
    run: Run,
    runtime: Runtime,
    readings: MeterReadings,
    write: Write,
    before_many: Callable[[], object],
) -> tuple[Ending, ...]:
    """Returns the spans to end once the write is durable."""
    spans: tuple[Ending, ...] = ()
    for step_run, step in children.starts_due(run):
        if (
            len(write.events) + step_run.size > _FEW_CHILDREN
            or step_run.size * step_run.input.size > _FEW_BYTES
        ):
            before_many()
        traced = DispatchSpans(run.progress.origin.trace_context, {"parent_id": run.id})
        try:
            run_ids, started = _group(run, step_run, step, runtime, readings, write, traced)
            children.started(run, step_run, step, run_ids, len(started))
        except progression.REFUSALS as refusal:
            progression.refuse(run, step_run, refusal)
        else:
            for child in started:
                child.save(write)
            spans += tuple(traced.spans)
    return spans


def _group(
    run: Run,
    step_run: StepRun,
    step: Starter,
    runtime: Runtime,
    readings: MeterReadings,
    write: Write,
    traced: DispatchSpans,
) -> tuple[list[str], list[Tracked]]:
    requests = step.requests(step_run)
    keys = {key for _, key in requests if key is not None}
    by_key = dict(runtime.database.fetch("runs_by_keys", keys=json.dumps([*keys]))) if keys else {}
    # An earlier step of this run may have taken some in this very write.
    by_key |= {row["key"]: row["run_id"] for row in write.rows.get("keys", ())}
    unkeyed = sum(key is None for _, key in requests)
    children.admit(run, unkeyed + len(keys - by_key.keys()), readings)
    size = sum(len(value) for state, _ in requests for value in state.values())
    sizes.check_size(size, "The children's input, all together,", _MAX_GROUP_BYTES)

    entry, run_ids, started = _entry(run, step, runtime.catalog), [], []
    for request in requests:
        key = request.idempotency_key
        if key is None or key not in by_key:
            started.append(_child(run, step, entry, request, runtime.clock.now(), traced))
            by_key[key] = started[-1].run.id
        run_ids.append(by_key[key])
    return run_ids, started


def _entry(run: Run, step: Starter, catalog: Catalog) -> Entry:
    try:
        definition, routing = catalog.resolve(step.child, step.child_hash, step.child_routing)
        catalog.require_shared_budgets(routing.shared_budgets)
        charge_to = stacks.of_child(run.progress.origin.routing.charge_to, routing.charge_to)
    except (WorkflowNotFoundError, ArgumentError) as error:
        raise step.failed("step_failed", str(error)) from None
    if isinstance(routing.charge_to, str) and routing.charge_to not in stacks.names(charge_to):
        logger.warning(
            "The children of run %s are charged to its shared budgets, and not to %r. "
            "To charge them to that as well, give %r a list: charge_to([%r]).",
            *(run.id, routing.charge_to, step.child, routing.charge_to),
            extra={"run_id": run.id},
        )
    inherited = {"charge_to": charge_to, "tenant": run.progress.origin.routing.tenant}
    return Entry(definition, routing.model_copy(update=inherited))


def _child(
    run: Run,
    step: Starter,
    entry: Entry,
    request: ChildRequest,
    now: datetime,
    traced: DispatchSpans,
) -> Tracked:
    origin = run.progress.origin
    try:
        return traced.new_run(
            entry,
            request.state,
            now,
            idempotency_key=request.idempotency_key,
            parent_id=run.id,
            ancestor_trees=origin.trees,
            tree_cover=nested_trees.for_child(origin.trees, origin.tree_cover),
            default_limits=origin.default_limits,
        )
    except BudgetExceededError as error:  # It is the child's limit, which the parent cannot raise.
        message = f"A child's initial state does not fit {step.child!r}: {error}"
        raise step.failed("step_failed", message) from None
