"""Setting a hold's true figure afterwards. Its charge stands, and the difference is added."""

from collections.abc import Sequence

from ..arguments import MAX_COUNT
from ..budgets.ledger import Charge, run_and_number
from ..errors import ArgumentError
from ..events.settings import PurgedCorrection
from ..events.tasks import ChargeCorrected
from ..run.aggregate import Run
from ..values import ids


def correct(
    run: Run, charge: Charge, overrun: int, cost_units: int, reason: str, closed: Sequence[str]
) -> None:
    """`charge` is the hold as it was first charged, and `overrun` what its handler added later.

    `closed` names the shared budgets whose period has ended since.
    """
    progress, (_, hold) = run.progress, run_and_number(charge.id)
    difference = cost_units - (charge.cost_units + overrun + progress.corrections.get(hold, 0))
    is_estimate = charge.estimated and not overrun and hold not in progress.corrections
    if progress.budget.cost_units + progress.budget.held + difference > MAX_COUNT:
        raise ArgumentError(f"That would take the cost of run {run.id} above {MAX_COUNT}.")
    if difference or is_estimate:
        is_compensation = hold in progress.compensation_holds
        run.record(
            ChargeCorrected,
            step=charge.step,
            hold=hold,
            difference=difference,
            labels=charge.labels,
            is_compensation=is_compensation,
            closed_budgets=() if is_compensation else closed,
            reason=reason,
        )


def take_back(run: Run, step: str, hold: int, amount: int, labels: dict[str, str]) -> None:
    """Closing its attempt has charged the hold in full, in the very commit that places it."""
    run.record(
        ChargeCorrected,
        step=step,
        hold=hold,
        difference=-amount,
        labels=labels,
        is_compensation=hold in run.progress.compensation_holds,
        reason="The attempt was closed before its handler got the hold.",
        was_granted=False,
    )


def restore(run: Run, step: str, labels: dict[str, str], purged: PurgedCorrection) -> None:
    """Give a run a correction that was made after its export, at the time that it was made."""
    budgets = run.progress.origin.shared_budgets
    run.at(ids.from_microseconds(purged.at)).record(
        ChargeCorrected,
        step=step,
        hold=purged.hold,
        difference=purged.difference,
        labels=labels,
        quantities=purged.quantities,
        is_compensation=purged.hold in run.progress.compensation_holds,
        closed_budgets=[name for name in budgets if name not in purged.shared_budgets],
        reason="To agree with what was charged before the run was purged.",
    )
