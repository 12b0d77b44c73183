"""A run's page: now, or as of one of its events."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from itertools import islice
from typing import Annotated, NamedTuple

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import RedirectResponse

from .....application.history.run_history import require_event
from .....application.queries import ledger
from .....application.queries.run_status import status_now
from .....application.runtime import Runtime
from .....domain.budgets import meters
from .....domain.budgets.budget import TREE_LIMITS
from .....domain.budgets.ledger import Charge
from .....domain.commands import controls
from .....domain.definitions.steps.signals import DECISION, SignalWait
from .....domain.errors import RunStateError
from .....domain.run import status_report
from .....domain.run.aggregate import Run
from .....domain.run.session_tie import SessionTie
from .....domain.scheduling import mail
from .....domain.status import RunSummary, Status, WorkflowStatus
from ...site_state import Site, prefix_of
from .. import budgets, decisions, formatting, obstacles, run_tree, spending
from ..counts import Counts, PageCounts
from ..rendering import render
from ..run_list import ID_ENDING
from . import emitted, event_lines, gauges, graph, timeline
from .history_cache import Histories, HistoryCache

_WHOLE_ID_LENGTH = 32
_EVENTS_SHOWN = 12
_CHARGES_SHOWN = 10
_KEYS_SHOWN = 50

At = Annotated[int | None, Query(ge=1)]

router = APIRouter()


class Value(NamedTuple):
    key: str
    excerpt: formatting.Excerpt
    size: int
    has_changed: bool


class Charges(NamedTuple):
    first: list[Charge]
    has_more: bool
    total: int


@dataclass(frozen=True)
class Offer:
    """What can be done to the run as it is now, whichever event is shown."""

    seen_at: datetime
    actions: list[str]
    gates: list[decisions.Gate]
    obstacle: obstacles.Obstacle | None
    awaited_signals: list[str]
    later_signals: list[str]
    is_code: bool
    is_cleaning_up: bool


@dataclass(frozen=True)
class RunPage:
    status: WorkflowStatus
    is_replay: bool
    event_count: int
    events_read: int
    """Of a long history, the graph and the timeline show only so much yet."""
    offer: Offer
    forked_from: str
    session: SessionTie | None
    holds_session: bool
    blocking_budgets: list[budgets.Row]
    gauges: list[gauges.Gauge]
    graph: graph.Graph
    timeline: timeline.Timeline
    state: list[Value]
    stream: emitted.Stretch | None
    charges: Charges | None
    lines: list[event_lines.Line]
    ancestors: list[RunSummary]
    descendants: run_tree.Branch


@router.get("/runs/{run_id}")
def run_page(
    site: Site, histories: Histories, counts: Counts, request: Request, run_id: str, at: At = None
) -> Response:
    run_id = run_id.strip()
    if len(run_id) < _WHOLE_ID_LENGTH and ID_ENDING.fullmatch(run_id):
        return RedirectResponse(f"{prefix_of(request)}/runs?q={run_id}", 303)
    page = _page(site.runtime, histories, counts, site.runtime.load(run_id), at)
    return render(request, "run.html", it=page, run=page.status, counts=counts)


def _page(
    runtime: Runtime, histories: HistoryCache, counts: PageCounts, latest: Run, at: int | None
) -> RunPage:
    require_event(latest.id, latest.version, at)
    if at is None:
        run, told, now = latest, histories.so_far(latest), runtime.clock.now()
        status = status_now(runtime, run)
        stack = budgets.rows(runtime, status.shared_budgets, None)
        stream = emitted.latest(runtime.database, run.id)
        charges = counts.of(("charges", run.id), partial(_charges, runtime, run.id))
    else:
        run, told = histories.as_of(latest.id, at)
        status, now = status_report.status_of(run), run.modified_on
        stack, stream, charges = [], None, None
    lines, offer = (
        event_lines.latest(runtime, run, run.version, _EVENTS_SHOWN),
        _offer(runtime, latest),
    )
    changed = set() if at is None else set(event_lines.changed_keys(lines[0].event))
    blocking, sizes = _blocking_budgets(run, offer.obstacle), run.progress.state.entries
    return RunPage(
        status=status,
        is_replay=at is not None,
        event_count=latest.version,
        events_read=told.version,
        offer=offer,
        forked_from=run.progress.origin.lineage.run_id,
        session=run.progress.session,
        holds_session=mail.holds_session(run),
        blocking_budgets=budgets.rows(runtime, blocking, None) if blocking and at is None else [],
        gauges=gauges.of(run, status, told.entries, [row.budget for row in stack]),
        graph=graph.of(run, told.entries, runtime.cost_unit()),
        timeline=timeline.of(told if told.version == run.version else told._replace(spans=[]), now),
        state=[
            Value(key, formatting.excerpt(value), len(sizes[key]), key in changed)
            for key, value in islice(status.state.items(), _KEYS_SHOWN)
        ],
        stream=stream,
        charges=charges,
        lines=lines,
        ancestors=run_tree.ancestors(runtime, status.parent_id),
        descendants=run_tree.descendants(runtime, run.id),
    )


def _charges(runtime: Runtime, run_id: str) -> Charges:
    found, total = (
        ledger.charges(runtime, {"run_id": run_id}),
        spending.total(runtime, {"run_id": run_id}),
    )
    return Charges([*islice(found, _CHARGES_SHOWN)], any(found), total.cost_units)


def _blocking_budgets(run: Run, obstacle: obstacles.Obstacle | None) -> list[str]:
    """The shared budgets that the run waits for, or that would stop it again."""
    if run.has_ended:
        return [obstacle.owner] if obstacle and obstacle.limit == meters.SHARED else []
    step_runs, holds = run.progress.step_runs.values(), run.progress.waiting_holds.values()
    awaited = [gate.meter for step_run in step_runs for gate in step_run.gates.values()]
    named = map(meters.kind_and_owner, awaited + [hold.waits_for for hold in holds])
    return sorted({owner for kind, owner in named if kind == meters.SHARED})


def _offer(runtime: Runtime, run: Run) -> Offer:
    """The actions are those that could be accepted. The command itself has the last word."""
    progress, is_open = run.progress, not run.has_ended
    gates, obstacle = decisions.open_gates(runtime, run), obstacles.of(runtime, run)
    can_go_on = is_open or run.status is Status.FAILED
    heads_a_tree = run.status is Status.COMPLETED and progress.budget.limits.keys() & TREE_LIMITS
    has_limits = bool(progress.budget.limits) and not progress.was_compensated
    offered = {
        "resume": progress.is_paused,
        "retry": _can_retry(run) and not obstacle,
        "signal": is_open,
        "raise-budget": has_limits and bool(can_go_on or heads_a_tree),
        "pause": run.is_active,
        "cancel": is_open,
        "end-session": run.has_ended and mail.holds_session(run),
        "fork": True,
    }
    open_steps = [step_run.step for step_run in progress.step_runs.values()]
    awaited = _signal_names(open_steps)
    return Offer(
        seen_at=run.modified_on,
        actions=[action for action, is_offered in offered.items() if is_offered],
        gates=gates,
        obstacle=None if progress.was_compensated else obstacle,
        awaited_signals=awaited,
        later_signals=[name for name in _signal_names(run.definition.steps) if name not in awaited],
        is_code=bool(run.definition.code),
        is_cleaning_up=progress.phase is Status.COMPENSATING,
    )


def _signal_names(steps: Iterable[object]) -> list[str]:
    waits = [step for step in steps if isinstance(step, SignalWait)]
    return [*{name: 0 for wait in waits for name in wait.signal_names() if name != DECISION}]


def _can_retry(run: Run) -> bool:
    try:
        controls.check_retry(run)
    except RunStateError:
        return False
    return True
