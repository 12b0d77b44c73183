"""The spans that a worker makes. All of a run's hang beneath the span of its dispatch."""

from __future__ import annotations

from datetime import datetime
from typing import TYPE_CHECKING, Any

from ...application.new_runs import new_run
from ...application.registry.catalog import Entry
from ...domain.definitions.steps.handlers import Then, Undo
from ...domain.failure import Failure
from ...domain.run.aggregate import Run
from ...domain.run.step_run import StepRun
from ...domain.status import Status
from ...infrastructure import tracing
from ...infrastructure.event_log.run_repository import Tracked
from ...infrastructure.tracing import Attributes, Carrier

if TYPE_CHECKING:
    from opentelemetry.trace import Span


class DispatchSpans:
    """Of runs that a worker starts. They are ended, and so exported, once those are durable."""

    def __init__(self, parent: Carrier | None, attributes: Attributes) -> None:
        self.spans: list[Span] = []
        self._parent = parent
        self._attributes = attributes

    def new_run(
        self, entry: Entry, state: dict[str, bytes], now: datetime, **origin: Any
    ) -> Tracked:
        if not tracing.is_on():  # The trace goes on all the same, in the workers that do.
            return new_run(entry, state, now, trace_context=self._parent, **origin)
        name = entry.definition.name
        attributes = self._attributes | {"workflow": name}
        span = tracing.start(f"dispatch {name}", self._parent, "PRODUCER", attributes)
        tracked = new_run(entry, state, now, trace_context=tracing.carrier_of(span), **origin)
        span.set_attribute("reins.run_id", tracked.run.id)
        self.spans.append(span)
        return tracked


class AttemptSpan:
    """Made by the engine, which has the run, and begun beside the handler."""

    _span: Span

    def __init__(self, run: Run, step_run: StepRun, index: int) -> None:
        step, task = step_run.step, step_run.running[index]
        self._name = f"{'undo' if isinstance(step, Undo) else 'step'} {step.name}"
        self._parent = run.progress.origin.trace_context
        self._attributes = _about(run) | {
            "step": step.name,
            "handler": step_run.call(index).handler,
            "index": None if isinstance(step, Then) else index,
            "attempt": task.failures + 1,
            "worker": task.worker,
        }

    def begin(self) -> None:
        self._span = tracing.start(self._name, self._parent, "CONSUMER", self._attributes)
        tracing.enter(self._span)

    def end(self, outcome: str, failure: Failure | None = None) -> None:
        if failure:
            tracing.fail(self._span, failure.error_type or failure.kind, failure)
        self._span.set_attribute("reins.outcome", outcome)
        tracing.end(self._span)


def report_end(run: Run) -> None:
    """No process need live as long as a run, so its span is made afterwards."""
    if not tracing.is_on():
        return
    progress, budget = run.progress, run.progress.budget
    attributes = _about(run) | {
        "status": run.status.value,
        "transitions": budget.transitions,
        "cost_units": budget.cost_units,
        "limit": progress.failure.limit if progress.failure else None,
    }
    name, parent = f"run {run.definition.name}", progress.origin.trace_context
    span = tracing.start(name, parent, "INTERNAL", attributes, run.created_on)
    if progress.failure and run.status is Status.FAILED:
        tracing.fail(span, progress.failure.kind, progress.failure)
    tracing.end(span, run.modified_on)


def _about(run: Run) -> Attributes:
    return {
        "run_id": run.id,
        "workflow": run.definition.name,
        "version": run.definition.version,
        "parent_id": run.progress.origin.parent_id,
    }
