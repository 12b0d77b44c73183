"""What a run's page shows: now, or as of one of its events."""

from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from ....application.history.run_history import whole
from ....application.queries.run_status import status_now
from ....application.queries.shared_budgets import SharedBudget
from ....application.reins import Reins, runtime_of
from ....domain.commands import controls, signals
from ....domain.errors import ArgumentError, RunStateError
from ....domain.run import status_report
from ....domain.run.aggregate import Run
from ....domain.status import Decision, RunSummary, Status, WorkflowStatus
from . import event_lines, formatting, gauges, graph, run_tree, timeline
from .history_cache import HistoryCache

_EVENTS_SHOWN = 12
_KEYS_SHOWN = 50


class Value(NamedTuple):
    key: str
    text: str
    size: int
    has_changed: bool


@dataclass(frozen=True)
class RunPage:
    status: WorkflowStatus
    is_replay: bool
    event_count: int
    events_read: int
    """Of a long history, the graph and the timeline show only so much yet."""
    actions: list[str]
    gate: Decision | None
    forked_from: str
    gauges: list[gauges.Gauge]
    graph: graph.Graph
    timeline: timeline.Timeline
    state: list[Value]
    lines: list[event_lines.Line]
    last_event: str
    ancestors: list[RunSummary]
    descendants: run_tree.Branch


def of(app: Reins, histories: HistoryCache, run_id: str, at: int | None) -> RunPage:
    runtime = runtime_of(app)
    run = latest = runtime.load(run_id)
    if at is not None and at > run.version:
        raise ArgumentError(f"Run {run.id} has {run.version} events, so there is no event {at}.")
    if at is None:
        told, status, now = (
            histories.so_far(run),
            status_now(runtime, run),
            runtime.clock.now(),
        )
    else:
        run, told = histories.as_of(run.id, at)
        status, now = status_report.status_of(run), run.modified_on
    events = runtime.store.runs.history(run.id, max(run.version - _EVENTS_SHOWN, 0), run.version)
    events = whole(runtime, events)
    changed = set() if at is None else set(event_lines.changed_keys(events[-1]))
    is_read, unit = told.version == run.version, runtime.cost_unit()
    return RunPage(
        status=status,
        is_replay=at is not None,
        event_count=latest.version,
        events_read=told.version,
        actions=_actions(latest),
        gate=_open_gate(latest),
        forked_from=run.progress.origin.lineage.run_id,
        gauges=gauges.of(run, status, told.entries, _shared(app, status) if at is None else []),
        graph=graph.of(run, told.entries, unit),
        timeline=timeline.of(told if is_read else told._replace(spans=[]), now),
        state=[
            Value(
                key, formatting.as_json(value), len(run.progress.state.entries[key]), key in changed
            )
            for key, value in islice(status.state.items(), _KEYS_SHOWN)
        ],
        lines=[event_lines.line(event, unit) for event in reversed(events)],
        last_event=event_lines.in_full(events[-1]),
        ancestors=run_tree.ancestors(runtime, status.parent_id),
        descendants=run_tree.descendants(runtime, run.id),
    )


def _shared(app: Reins, status: WorkflowStatus) -> list[SharedBudget]:
    found = []
    for name in status.shared_budgets:
        with suppress(ArgumentError):  # An imported run's shared budget may be in another database.
            found.append(app.shared_budget(name))
    return found


def _open_gate(run: Run) -> Decision | None:
    return next((status_report.decision_at(run, gate) for gate in signals.open_gates(run)), None)


def _actions(run: Run) -> list[str]:
    """Those that could be accepted. The command itself has the last word."""
    progress, is_open = run.progress, not run.has_ended
    can_go_on = (is_open or run.status is Status.FAILED) and not progress.was_compensated
    is_deciding = _open_gate(run) is not None
    offered = {
        "approve": is_deciding,
        "reject": is_deciding,
        "resume": progress.is_paused,
        "retry": _can_retry(run),
        "signal": is_open,
        "raise-budget": can_go_on and bool(progress.budget.limits),
        "pause": run.is_active,
        "cancel": is_open,
        "fork": True,
    }
    return [action for action, is_offered in offered.items() if is_offered]


def _can_retry(run: Run) -> bool:
    try:
        controls.check_retry(run)
    except RunStateError:
        return False
    return True
