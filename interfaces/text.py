"""Wording that the command line and the dashboard share."""

from collections.abc import Callable
from datetime import UTC, datetime

from ..domain.budgets.meters import SHARED
from ..domain.events.budgets import BudgetWarned
from ..domain.events.lifecycle import BudgetExceeded


def moment(time: datetime) -> str:
    return f"{time.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"


def refusal(event: BudgetExceeded, shown: Callable[[int], str]) -> str:
    subject = f"{SHARED} {event.owner!r}" if event.limit == SHARED else event.limit
    return f"{subject} allows {shown(event.allowed)}, and it needs {shown(event.needed)}"


def warning(event: BudgetWarned, shown: Callable[[int], str]) -> str:
    return f"{SHARED} {event.owner!r} has used {shown(event.used)} of {shown(event.allowed)}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
