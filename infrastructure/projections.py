"""The rows that follow from a run's events, found by comparing the run before and after them."""

import json
from collections import Counter
from collections.abc import Collection, Iterable
from typing import NamedTuple

from ..domain import gauges, meters
from ..domain.budget import TREE_LIMITS
from ..domain.demands import LEASE, Demand, demands
from ..domain.events.base import RunEvent
from ..domain.events.lifecycle import BudgetRaised, Dispatched
from ..domain.events.steps import WorkflowsStarted
from ..domain.events.tasks import AttemptStarted, HoldPlaced
from ..domain.meters import Amounts
from ..domain.run import Run
from ..domain.status import Status
from ..domain.steps.children import ChildWait
from ..domain.visit import Visit
from . import lanes, wakeups
from .writes import Row, Write

_LOWEST_ID = "00000000-0000-0000-0000-000000000000"
_HIGHEST_ID = "ffffffff-ffff-ffff-ffff-ffffffffffff"


class Footprint(NamedTuple):
    """What the projections hold for a run at one version."""

    version: int = 0
    demands: dict[str, Demand] = {}  # noqa: RUF012 (never changed)
    shares: dict[str, Amounts] = {}  # noqa: RUF012
    child_waits: dict[tuple[int, int], Visit] = {}  # noqa: RUF012
    has_ended: bool = False
    is_cancelled: bool = False
    interruptions: int = 0

    @classmethod
    def of(cls, run: Run) -> "Footprint":
        progress = run.progress
        child_waits = {
            (visit.number, progress.revivals): visit
            for visit in progress.visits.values()
            if visit.child_indexes
            and isinstance(visit.step, ChildWait)
            and not (progress.is_imported and progress.is_paused)
        }
        is_cancelled = progress.failure is not None and progress.failure.kind == "cancelled"
        return cls(
            run.version,
            demands(run),
            gauges.shares(run),
            child_waits,
            run.has_ended,
            is_cancelled,
            progress.interruptions,
        )


def summarise(write: Write, run: Run, before: Footprint) -> None:
    progress, failure = run.progress, run.progress.failure
    row: Row = {
        "id": run.id,
        "updated_at": run.modified_on.timestamp(),
        "transitions": progress.budget.transitions,
        "cost_units": progress.budget.cost_units,
        "status": run.status.value,
        "step": run.current_step,
        "error_type": failure and (failure.error_type or failure.kind).replace("\0", "")[:255],
    }
    if before.version:
        write.rows["changed_runs"].append(row)
        return
    origin, key = progress.origin, progress.origin.idempotency_key
    row["created_at"] = run.created_on.timestamp()
    row["parent_id"], row["idempotency_key"] = origin.parent_id, key
    row["name"], row["version"] = run.definition.name, run.definition.version
    row["definition_hash"] = run.definition.hash
    row["tags"] = json.dumps(origin.tags) if origin.tags else None
    write.rows["new_runs"].append(row)
    for tag, value in origin.tags.items():
        write.rows["tags"].append({"tag": tag, "value": value, "run_id": run.id})
    if key is not None:
        write.rows["keys"].append({"key": key, "run_id": run.id})
        write.claims.add(("key", key))


def queue_work(
    write: Write,
    run: Run,
    before: Footprint,
    after: Footprint,
    claimed: Collection[str],
    lease: float,
) -> None:
    """A slot that was claimed has been hidden, so it is written again even if it is unchanged."""
    if after.demands == before.demands and not claimed:
        return
    for slot in {*before.demands, *claimed} - after.demands.keys():
        write.rows["done_work"].append({"id": run.id, "slot": slot})
    now = run.now.timestamp()
    for slot, demand in after.demands.items():
        if demand == before.demands.get(slot) and slot not in claimed:
            continue
        due_at = demand.due_at.timestamp() if demand.due_at and demand.due_at > run.now else None
        if slot.startswith(LEASE):
            due_at = now + lease
        else:
            write.notices.add((wakeups.WORK, wakeups.NEW_WORK))
        write.rows["work"].append(
            {
                "id": run.id,
                "slot": slot,
                "lane": lanes.to_text(demand.lane),
                "priority": run.progress.origin.routing.priority,
                "since": due_at or now,
                "due_at": due_at,
            }
        )


def tell_others(write: Write, run: Run, before: Footprint, after: Footprint) -> None:
    """What other runs and workers must hear is due work, made in the same transaction."""
    if after.interruptions != before.interruptions:
        write.notices.add((wakeups.WORK, wakeups.INTERRUPTED))
    if after.has_ended and before.version:
        write.rows["ended_runs"].append({"id": run.id, "slot": lanes.child_ended_slot(run.id)})
        write.notices.add((wakeups.ENDED, run.id))
    if after.is_cancelled and not before.is_cancelled:
        cancel_descendants(write, run)
    for key, visit in after.child_waits.items():
        if key not in before.child_waits and not after.has_ended:
            watch(write, run, visit.awaited_ids())
    for (number, _), visit in before.child_waits.items():
        if number not in run.progress.visits and _has_enough(visit):
            for child_id in visit.awaited_ids():
                cancel_descendants(write, run, child_id)


def _has_enough(visit: Visit) -> bool:
    """Whether the wait succeeded. A parent's failure does not stop its children."""
    needed = getattr(visit.step, "successes_needed", None)
    return bool(needed and visit.outputs and len(visit.outputs) >= needed(visit.size))


def watch(write: Write, run: Run, child_ids: Iterable[str]) -> None:
    for child_id in child_ids:
        slot = lanes.child_ended_slot(child_id)
        write.rows["watches"].append({"run_id": child_id, "watcher_id": run.id, "slot": slot})


def cancel_descendants(write: Write, run: Run, only_under: str | None = None) -> None:
    if run.progress.budget.started_workflows:
        low, high = only_under or _LOWEST_ID, only_under or _HIGHEST_ID
        row = {"parent_id": run.id, "low": low, "high": high, "slot": lanes.CANCEL + run.id}
        write.rows["cancellations"].append(row)
        write.notices.add((wakeups.WORK, wakeups.NEW_WORK))


def draw(
    write: Write, run: Run, events: list[RunEvent], before: Footprint, after: Footprint
) -> None:
    """New work must fit under every meter's ceiling, and start only on a queue that is open."""
    origin = run.progress.origin
    starts = [event for event in events if type(event) is AttemptStarted]
    if starts:
        write.rows["open_queues"].append({"queue": origin.routing.queue})
        write.claims.add(("queue", origin.routing.queue))
    if run.id in origin.trees and any(type(e) in (Dispatched, BudgetRaised) for e in events):
        for limit in TREE_LIMITS:
            set_ceiling(write, meters.meter(limit, run.id), run.progress.budget.limits.get(limit))
    changes = (
        gauges.difference(before.shares, after.shares) if before.shares or after.shares else {}
    )
    ceilings, permits = _group_limits(write, run, starts)
    if not (changes or permits):
        return
    takes_more = any(type(e) in (AttemptStarted, HoldPlaced, WorkflowsStarted) for e in events)
    is_undoing = run.progress.phase is Status.COMPENSATING and not run.definition.code
    exempt = origin.cost_meters() if is_undoing or run.has_ended else []
    for name in changes.keys() | permits:
        change = changes.get(name, Amounts())
        growth = sum(change) + permits[name]
        is_strict = takes_more and growth > 0 and name not in exempt
        row = {"meter": name, "permits": permits[name], "ceiling": ceilings.get(name)}
        write.rows["draws"].append(row | change._asdict() | {"is_strict": is_strict})
        if is_strict:
            write.claims.add(("meter", name))
        elif growth < 0 or change.held < 0:
            write.notices.add((wakeups.WORK, wakeups.NEW_WORK))


def _group_limits(
    write: Write, run: Run, starts: list[AttemptStarted]
) -> tuple[dict[str, int | None], Counter[str]]:
    ceilings: dict[str, int | None] = {}
    permits = _NO_PERMITS
    for event in starts:
        visit = run.progress.visits.get(event.visit)
        if visit and (call := visit.call(event.index)).is_grouped:
            gates = meters.group_gates(call)
            ceilings |= {gate.meter: gate.ceiling for gate in gates}
            if call.rate_limit:
                permits = permits + Counter([gates[-1].meter])
                expires_at = run.now.timestamp() + call.rate_limit[1]
                row = {"meter": gates[-1].meter, "expires_at": expires_at, "count": 1}
                write.rows["permits"].append(row)
    return ceilings, permits


_NO_PERMITS: Counter[str] = Counter()


def set_ceiling(write: Write, meter: str, ceiling: int | None, **period: object) -> None:
    row = {
        "meter": meter,
        "ceiling": ceiling,
        "per": None,
        "timezone": None,
        "period_ends_at": None,
    }
    write.rows["ceilings"].append(row | period)
    write.notices.add((wakeups.WORK, wakeups.NEW_WORK))
