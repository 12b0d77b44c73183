"""The rows that follow from a run's events, found by comparing the run before and after them."""

import json
from collections.abc import Collection, Iterable
from typing import NamedTuple

from ..domain import gauges
from ..domain.demands import LEASE, Demand, demands
from ..domain.meters import Amounts
from ..domain.run import Run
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
        child_waits = {}
        for visit in (
            () if progress.is_imported and progress.is_paused else progress.visits.values()
        ):
            if visit.child_indexes and isinstance(visit.step, ChildWait):
                child_waits[visit.number, progress.revivals] = visit
        is_cancelled = progress.failure is not None and progress.failure.kind == "cancelled"
        return cls(
            run.version,
            demands(run),
            gauges.shares(run) if run.is_metered else {},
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
    origin = progress.origin
    row["created_at"], row["parent_id"] = run.created_on.timestamp(), origin.parent_id
    row["name"], row["version"] = run.definition.name, run.definition.version
    row["definition_hash"] = run.definition.hash
    introduce(write, row, origin.idempotency_key, origin.tags)


def introduce(write: Write, summary: Row, key: str | None, tags: dict[str, str]) -> None:
    run_id = summary["id"]
    summary["idempotency_key"], summary["tags"] = key, json.dumps(tags) if tags else None
    write.rows["new_runs"].append(summary)
    for tag, value in tags.items():
        write.rows["tags"].append({"tag": tag, "value": value, "run_id": run_id})
    if key is not None:
        write.rows["keys"].append({"key": key, "run_id": run_id})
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
