"""The queue of due work: what a run needs from workers, and what other runs must hear of it."""

from collections.abc import Collection, Iterable

from ...domain.budgets import meters
from ...domain.budgets.meters import Gate
from ...domain.run.aggregate import Run
from ...domain.run.step_run import StepRun
from ...domain.scheduling.due_work import CHORE, CODE, LEASE, DueWork, width
from ...domain.scheduling.seats import NO_TENANT, seat_of
from ...domain.values import ids
from ..database import wakeups
from ..database.writes import Row, Write
from . import lanes
from .footprint import Footprint

_FRONT = 0.0
_UNHURRIED_SECONDS = 1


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
    for slot, work in after.due_work.items():
        if work != before.due_work.get(slot) or slot in claimed:
            write.rows["work"].append(_row(write, run, slot, work, lease))
    for slot, work in before.due_work.items():
        if (gate := work.lane.gate) and (slot in claimed or work != after.due_work.get(slot)):
            _call_the_next(write, gate, after.due_work.get(slot) if slot in claimed else None)
    if claimed and run.version == before.version:  # Another took the room it was released for.
        put_first(r for r in write.rows.get("work", ()) if r["id"] == run.id and r["meter"])


def _row(write: Write, run: Run, slot: str, work: DueWork, lease: float) -> Row:
    routing, now, lane = run.progress.origin.routing, run.now.timestamp(), work.lane
    due_at = work.due_at.timestamp() if work.due_at and work.due_at > run.now else None
    if slot.startswith(LEASE):
        due_at = now + lease
    else:
        write.notices.add((wakeups.WORK, wakeups.NEW_WORK))
    row = chore(run.id, slot, due_at or now, due_at, routing.priority, seat_of(routing))
    if gate := lane.gate:
        if due_at or gate.meter == meters.OWN_COST:  # Its time or its own run keeps it waiting.
            lane = lane._replace(gate=None)
        else:
            row["meter"], row["amount"] = gate.meter, gate.amount
            wake(write, gate.meter)
    if lane.queue:
        row["lane"], row["width"] = lanes.to_text(lane), width(run)
    return row


def chore(
    stream_id: str,
    slot: str,
    since: float,
    due_at: float | None,
    priority: int = 0,
    seat: int = NO_TENANT,
) -> Row:
    return {
        "id": stream_id,
        "slot": slot,
        "lane": "",
        "priority": priority,
        "since": since,
        "due_at": due_at,
        "seat": seat,
        "width": 1,
        "meter": None,
        "amount": None,
    }


def wake(write: Write, meter: str, delay: float = 0) -> None:
    """Have a worker look at the meter's waitlist. A draw or a new ceiling does this by itself."""
    write.rows["wakes"].append({"meter": meter, "delay": delay})
    write.notices.add((wakeups.WORK, wakeups.NEW_WORK))


def _call_the_next(write: Write, left: Gate, after_release: DueWork | None) -> None:
    """If a group's limit stopped this one, it would stop the next too, so there is no hurry."""
    gate = after_release and after_release.lane.gate
    is_stopped = gate and gate.meter != left.meter and meters.is_of_a_group(gate.meter)
    if left.meter != meters.OWN_COST:
        wake(write, left.meter, _UNHURRIED_SECONDS if is_stopped else 0)


def ready_rows(write: Write, run_id: str) -> list[Row]:
    """The run's tasks that this write leaves waiting for nothing but a worker."""
    rows = write.rows.get("work", ())
    return [r for r in rows if r["id"] == run_id and r["lane"] and not (r["due_at"] or r["meter"])]


def put_first(rows: Iterable[Row]) -> None:
    """Among the work of their own tenant and priority."""
    for row in rows:
        row["since"] = _FRONT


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
    routing = run.progress.origin.routing
    watcher = {"watcher_id": run.id, "priority": routing.priority, "seat": seat_of(routing)}
    for child_id in child_ids:
        slot = lanes.child_ended_slot(child_id)
        write.rows["watches"].append(watcher | {"run_id": child_id, "slot": slot})


def cancel_descendants(write: Write, run: Run, only_under: str | None = None) -> None:
    if run.progress.budget.started_workflows:
        low, high = only_under or ids.LOWEST, only_under or ids.HIGHEST
        row = {"parent_id": run.id, "low": low, "high": high, "slot": lanes.CANCEL + run.id}
        routing = run.progress.origin.routing
        place = {"priority": max(routing.priority, 0), "seat": seat_of(routing)}
        write.rows["cancellations"].append(row | place)
        write.notices.add((wakeups.WORK, wakeups.NEW_WORK))
