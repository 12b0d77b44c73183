"""Putting a hold's charge right. It goes by the run's events, which are ahead of the ledger."""

from collections.abc import Iterator
from itertools import takewhile

from ...domain import arguments
from ...domain.budgets import ledger
from ...domain.budgets.ledger import Charge
from ...domain.budgets.meters import Reading
from ...domain.commands import corrections
from ...domain.commands.warnings import Premise
from ...domain.errors import ArgumentError, RunStateError
from ...domain.events.lifecycle import Dispatched
from ...domain.events.tasks import HoldOverrun
from ...domain.run.aggregate import Run, RunEvent
from ...infrastructure.commit import budget_warnings
from ...infrastructure.database.writes import Write
from ...infrastructure.event_log import paging
from ...infrastructure.ledger.postings import Book, Posting
from ...infrastructure.ledger.reading import as_charge
from ...infrastructure.maintenance import budget_periods
from ...infrastructure.projections import meter_table
from ...infrastructure.statistics.tallies import Tallies
from ...infrastructure.statistics.trails import Trail
from ..runtime import Runtime


def correct_charge(runtime: Runtime, charge_id: str, cost_units: int, reason: str) -> None:
    run_id, number = ledger.run_and_number(charge_id)
    cost_units = arguments.count(cost_units, "cost_units", least=0)
    reason, readings = arguments.reason(reason), dict[str, Reading]()

    def decide(run: Run) -> None:
        charge = _hold(runtime, run, number)
        overrun = _overrun(runtime, run, number) if charge.estimated else 0
        # The clock is read after them, so a period that is found open is the one that they had.
        readings.update(meter_table.read_readings(runtime.database, run.cost_meters))
        times = charge.at.timestamp(), runtime.clock.seconds()
        closed = [
            name
            for name in charge.shared_budgets
            if budget_periods.has_closed(runtime.store, name, *times)
        ]
        corrections.correct(run, charge, overrun, cost_units, reason, closed)

    def in_those_periods(write: Write) -> None:
        """Or a refund that is decided just before midnight would be the new day's to spend."""
        for name in readings.keys() & {draw["meter"] for draw in write.rows.get("draws", ())}:
            if (reading := readings[name]).frees_at:
                budget_warnings.require(write, Premise(name, reading.ceiling, reading.frees_at))

    runtime.change(run_id, decide, in_those_periods)


def _hold(runtime: Runtime, run: Run, number: int) -> Charge:
    """As it was first charged."""
    (first,) = runtime.store.runs.history(run.id, up_to=1)
    assert isinstance(first, Dispatched)
    trail, book, found = Trail.before(first, run.definition), Book(), None
    for event in _events(runtime, run, number - 1):
        trail.follow(event, Tallies(), book)
        if number not in trail.holds:
            found = next((each for _, _, each in book.entries() if each.number == number), None)
            break
    hold = _require_hold(run, number, found, is_open=number in trail.holds)
    return as_charge(run.id, trail.account, hold, book.label_sets.get(hold.labels, {}))


def _overrun(runtime: Runtime, run: Run, number: int) -> int:
    """What the hold's handler settled above it, after it had been charged in full."""
    events = _events(runtime, run, number, HoldOverrun.TOPIC)
    return sum(e.cost_units for e in events if isinstance(e, HoldOverrun) and e.hold == number)


def _events(runtime: Runtime, run: Run, after: int, topic: str = "") -> Iterator[RunEvent]:
    entries = paging.stream(runtime.database, run.id, after, topic)
    for entry in takewhile(lambda entry: entry.version <= run.version, entries):
        event = entry.event(runtime.database)
        assert isinstance(event, RunEvent)
        yield event


def _require_hold(run: Run, number: int, found: Posting | None, *, is_open: bool) -> Posting:
    charge_id = ledger.charge_id(run.id, number)
    if number <= run.progress.origin.lineage.version or not (found or is_open):
        raise ArgumentError(f"There is no charge {charge_id}.")
    if found is None:
        raise RunStateError(f"The hold {charge_id} is still open, so it has not been charged.")
    if found.corrects:
        original = ledger.charge_id(run.id, found.corrects)
        raise ArgumentError(f"{charge_id} is a correction. Correct its hold, {original}.")
    if found.kind == "step":
        raise ArgumentError(f"{charge_id} is a step's declared cost. Only a hold can be corrected.")
    return found
