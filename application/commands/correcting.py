"""Putting a hold's charge right. It goes by the run's events, which are ahead of the ledger."""

from itertools import takewhile

from ...domain import arguments
from ...domain.budgets import ledger
from ...domain.budgets.ledger import Charge
from ...domain.commands import corrections
from ...domain.errors import ArgumentError, RunStateError
from ...domain.events.lifecycle import Dispatched
from ...domain.run.aggregate import Run, RunEvent
from ...infrastructure.event_log import paging
from ...infrastructure.ledger import reading
from ...infrastructure.ledger.postings import Book, Posting
from ...infrastructure.maintenance import budget_periods
from ...infrastructure.statistics.tallies import Tallies, Trail
from ..runtime import Runtime


def correct_charge(runtime: Runtime, charge_id: str, cost_units: int, reason: str) -> None:
    run_id, number = ledger.run_and_number(charge_id)
    cost_units, reason = (
        arguments.count(cost_units, "cost_units", least=0),
        arguments.reason(reason),
    )

    def decide(run: Run) -> None:
        charge, overrun = _hold(runtime, run, number)
        times = charge.at.timestamp(), run.now.timestamp()
        closed = [
            name
            for name in charge.shared_budgets
            if budget_periods.has_closed(runtime.store, name, *times)
        ]
        corrections.correct(run, charge, overrun, cost_units, reason, closed)

    runtime.change(run_id, decide)


def _hold(runtime: Runtime, run: Run, number: int) -> tuple[Charge, int]:
    """The hold as it was first charged, and what its handler settled above that afterwards."""
    (first,) = runtime.store.runs.history(run.id, up_to=1)
    assert isinstance(first, Dispatched)
    trail, book = Trail.before(first, run.definition), Book()
    postings = book.postings.setdefault((run.id, trail.account), [])
    entries, hold = paging.stream(runtime.database, run.id, after=number - 1), None
    for entry in takewhile(lambda entry: entry.version <= run.version, entries):
        event, known = entry.event(runtime.database), len(postings)
        assert isinstance(event, RunEvent)
        trail.follow(event, Tallies(), book)
        hold = hold or next((each for each in postings[known:] if each.number == number), None)
        if number not in trail.holds and not (hold and hold.estimated):
            break
    _require_hold(run, number, hold, is_open=number in trail.holds)
    assert hold
    corrected = sum(each.cost_units for each in postings if each.corrects == number)
    overrun = corrected - run.progress.corrections.get(number, 0) if hold.estimated else 0
    return reading.as_charge(
        run.id, trail.account, hold, book.label_sets.get(hold.labels, {})
    ), overrun


def _require_hold(run: Run, number: int, found: Posting | None, *, is_open: bool) -> None:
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
