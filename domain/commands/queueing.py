"""Joining and leaving the lines in which holds wait for room."""

from datetime import UTC, datetime

from ..budgets import lines, meters
from ..events.waiting_holds import HoldDequeued, HoldQueued
from ..run import places
from ..run.aggregate import Run
from ..run.meter_readings import MeterReadings
from ..run.progress import WaitingHold
from .attempts import Ticket
from .spending import KeptOut


def wish(ticket: Ticket, kept_out: KeptOut, asked_at: float, *, has_spent: bool) -> WaitingHold:
    return WaitingHold(
        ticket.visit,
        ticket.task,
        ticket.token,
        kept_out.amount,
        asked_at,
        kept_out.gate.meter,
        kept_out.kept_free,
        has_spent,
    )


def closing(hold: WaitingHold) -> WaitingHold:
    """No new step will start on the budget that it waits for, until it has left the line."""
    return hold._replace(kept_free=hold.kept_free | {hold.waits_for: lines.CLOSED})


def join(run: Run, hold: WaitingHold, queued: int, readings: MeterReadings) -> int:
    """The number of its wait. That is still `queued` if it was waiting already, in the same way."""
    if earlier := run.progress.waiting_holds.get(queued):
        kept_free = {name: earlier.kept_free.get(name, new) for name, new in hold.kept_free.items()}
        if (hold := hold._replace(kept_free=kept_free)) == earlier:
            return queued
        leave(run, queued, readings)
    run.record_at(
        run.progress.step_runs[hold.visit],
        HoldQueued,
        index=hold.task,
        up_to=hold.amount,
        asked_at=datetime.fromtimestamp(hold.asked_at, UTC),
        waits_for=hold.waits_for,
        kept_free=hold.kept_free,
        has_spent=hold.has_spent,
        is_uncalled=hold.is_uncalled,
    )
    for name in hold.kept_free.keys() - {meters.OWN_COST}:
        reading = readings[name]
        reading.line.join(*places.on(run, name, [run.version]))
        reading.kept_free = max(reading.kept_free, hold.kept_free[name])
    return run.version


def leave(run: Run, queued: int, readings: MeterReadings) -> None:
    if hold := run.progress.waiting_holds.get(queued):
        step_run = run.progress.step_runs[hold.visit]
        run.record_at(step_run, HoldDequeued, index=hold.task, queued=queued)
        for name in hold.kept_free.keys() - {meters.OWN_COST}:
            readings[name].line.leave(run.id, queued)
