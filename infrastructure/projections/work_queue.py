"""The queue of due work: what a run needs from workers, and what other runs must hear of it."""

from collections.abc import Collection, Iterable

from ...domain.run.aggregate import Run
from ...domain.run.step_run import StepRun
from ...domain.scheduling.due_work import CHORE, CODE, LEASE
from ...domain.values import ids
from ..database import wakeups
from ..database.writes import Write
from . import lanes
from .footprint import Footprint


def queue_work(
    write: Write,
    run: Run,
    before: Footprint,
    after: Footprint,
    claimed: Collection[str],
    lease: float,
) -> None:
    """A slot that was claimed has been hidden, so it is written again even if it is unchanged."""
    if after.due_work == before.due_work and not claimed:
        return
    stored = {*before.due_work, *claimed}
    if CODE in before.due_work and before.version > 1:
        stored.add(CHORE)  # Release 0.1 kept a timer due while the function had news to hear.
    for slot in stored - after.due_work.keys():
        write.rows["done_work"].append({"id": run.id, "slot": slot})
    now = run.now.timestamp()
    for slot, work in after.due_work.items():
        if work == before.due_work.get(slot) and slot not in claimed:
            continue
        due_at = work.due_at.timestamp() if work.due_at and work.due_at > run.now else None
        if slot.startswith(LEASE):
            due_at = now + lease
        else:
            write.notices.add((wakeups.WORK, wakeups.NEW_WORK))
        write.rows["work"].append(
            {
                "id": run.id,
                "slot": slot,
                "lane": lanes.to_text(work.lane),
                "priority": run.progress.origin.routing.priority,
                "since": due_at or now,
                "due_at": due_at,
            }
        )


def claim(write: Write, slots: Collection[str], until: float) -> None:
    """Hide some of a new run's work from other workers, as claiming it would."""
    rows = write.rows["work"]
    for row in rows:
        if row["slot"] in slots:
            row["due_at"] = until
    if all(row["slot"] in slots or row["slot"].startswith(LEASE) for row in rows):
        write.notices.discard((wakeups.WORK, wakeups.NEW_WORK))


def tell_others(write: Write, run: Run, before: Footprint, after: Footprint) -> None:
    """What other runs and workers must hear is due work, made in the same transaction."""
    if after.interruptions != before.interruptions:
        write.notices.add((wakeups.WORK, wakeups.INTERRUPTED))
    if after.has_ended and before.version:
        write.rows["ended_runs"].append({"id": run.id, "slot": lanes.child_ended_slot(run.id)})
        write.notices.add((wakeups.ENDED, run.id))
    if after.is_cancelled and not before.is_cancelled:
        cancel_descendants(write, run)
    for key, step_run in after.child_waits.items():
        if key not in before.child_waits and not after.has_ended:
            watch(write, run, step_run.awaited_ids())
    for (number, _), step_run in before.child_waits.items():
        if number not in run.progress.step_runs and _has_enough(step_run):
            for child_id in step_run.awaited_ids():
                cancel_descendants(write, run, child_id)


def _has_enough(step_run: StepRun) -> bool:
    """Whether the wait succeeded. A parent's failure does not stop its children."""
    needed = getattr(step_run.step, "successes_needed", None)
    return bool(needed and step_run.outputs and len(step_run.outputs) >= needed(step_run.size))


def watch(write: Write, run: Run, child_ids: Iterable[str]) -> None:
    for child_id in child_ids:
        slot = lanes.child_ended_slot(child_id)
        write.rows["watches"].append({"run_id": child_id, "watcher_id": run.id, "slot": slot})


def cancel_descendants(write: Write, run: Run, only_under: str | None = None) -> None:
    if run.progress.budget.started_workflows:
        low, high = only_under or ids.LOWEST, only_under or ids.HIGHEST
        row = {"parent_id": run.id, "low": low, "high": high, "slot": lanes.CANCEL + run.id}
        write.rows["cancellations"].append(row)
        write.notices.add((wakeups.WORK, wakeups.NEW_WORK))
