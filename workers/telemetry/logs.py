"""Log records and spans for what a worker has committed. Each record has `run_id`."""

import asyncio
import logging
from contextvars import ContextVar

from ...domain.budgets.ledger import charge_id
from ...domain.budgets.units import CostUnit
from ...domain.errors import BudgetExceededError, DatabaseError
from ...domain.events.budgets import BudgetWarned
from ...domain.events.code import Blocked
from ...domain.events.lifecycle import BudgetExceeded, Cancelled, Completed, Failed
from ...domain.events.tasks import AttemptFailed
from ...domain.run.aggregate import Run, RunEvent
from ...infrastructure.logger import logger
from . import spans

_ENDINGS = frozenset({BudgetExceeded, Cancelled, Completed, Failed})
_TOLD = _ENDINGS | {AttemptFailed, Blocked, BudgetWarned}


current_run_id = ContextVar("reins_run_id", default="-")


class RunIdFilter(logging.Filter):
    """For a logging handler: gives each record a `run_id`, which is "-" outside any run.

    It also drops what a workflow written as code logs again while it is being replayed.
    """

    def filter(self, record: logging.LogRecord) -> bool:
        vars(record).setdefault("run_id", current_run_id.get())
        return getattr(asyncio._get_running_loop(), "is_live", True)  # Only a workflow's has it.


def note(run: Run, events: list[RunEvent], unit: CostUnit) -> None:
    has_ending = False
    for event in events:
        if type(event) in _TOLD:
            has_ending |= type(event) in _ENDINGS
            level = logging.INFO if isinstance(event, Completed | Cancelled) else logging.WARNING
            if logger.isEnabledFor(level):
                logger.log(level, "Run %s %s", run.id, _what(event, unit), extra={"run_id": run.id})
    if has_ending and run.has_ended:
        spans.report_end(run)


def stray_exit(run_id: str, step: str, error: BaseException) -> None:
    message = "Run %s left a task or a callback behind at %r, which tried to exit"
    logger.error(message, run_id, step, exc_info=error, extra={"run_id": run_id})


def function_blocks(run_id: str, place: str) -> None:
    message = "Run %s is blocking in its workflow's function, at %s"
    logger.warning(message, run_id, place, extra={"run_id": run_id})


def blocks_the_loop(run_id: str, step: str, place: str) -> None:
    message = "Run %s is blocking the event loop in %r, at %s. Make that handler a plain def."
    logger.warning(message, run_id, step, place, extra={"run_id": run_id})


def settlement_lost(run_id: str, step: str, amount: int, error: Exception) -> None:
    message = "Run %s settled a hold of %r for %d, which was not recorded: %s"
    logger.error(message, run_id, step, amount, error, extra={"run_id": run_id})


def settled_late(run_id: str, hold: int, amount: int) -> None:
    message = (
        "Run %s settled a hold for less after it had been charged in full. "
        "To put that right: reins correct-charge %s --cost-units %d"
    )
    logger.warning(message, run_id, charge_id(run_id, hold), amount, extra={"run_id": run_id})


def set_aside(run_id: str, error: BaseException) -> None:
    trace = None if isinstance(error, DatabaseError) else error
    extra = {"run_id": run_id}
    logger.error("Run %s was set aside: %s", run_id, error, exc_info=trace, extra=extra)


def _what(event: RunEvent, unit: CostUnit) -> str:
    """Users' text is quoted, so that it cannot forge a line or steer a terminal."""
    match event:
        case AttemptFailed():
            return f"failed attempt {event.attempt} of {event.step!r}: {str(event.failure)!r}"
        case Failed():
            return f"failed{_at(event.failure.step)}: {str(event.failure)!r}"
        case BudgetExceeded():
            error = BudgetExceededError(event.limit, event.allowed, event.needed, event.owner)
            return f"stopped{_at(event.step)}: {unit.reworded(str(error))}".removesuffix(".")
        case BudgetWarned():
            used, allowed = unit.shown(event.used), unit.shown(event.allowed)
            return f"took the shared budget {event.owner!r} to {used} of {allowed}"
        case Blocked():
            return f"is blocked: its history has {event.recorded}, not {event.asked}"
        case _:
            return event.type.lower()


def _at(step: str | None) -> str:
    return "" if step is None else f" at {step!r}"
