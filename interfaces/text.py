"""Wording that the command line and the dashboard share."""

import re
from collections.abc import Callable
from datetime import UTC, datetime

from ..domain.budgets.meters import SHARED
from ..domain.events.budgets import BudgetWarned
from ..domain.events.lifecycle import BudgetExceeded

_QUOTED = r"""(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")"""
# A stop's message as far as its last name, after those of the parents that failed with it.
_STOP = re.compile(
    rf"(?:Run \S+ failed: )*Run \S+ stopped(?: at {_QUOTED})?: (?:the shared budget {_QUOTED})?"
)


def moment(time: datetime) -> str:
    return f"{time.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"


def refusal(event: BudgetExceeded, shown: Callable[[int], str]) -> str:
    subject = f"{SHARED} {event.owner!r}" if event.limit == SHARED else event.limit
    return f"{subject} allows {shown(event.allowed)}, and it needs {shown(event.needed)}"


def cause_and_way_out(message: str) -> tuple[str, str]:
    """Parts a failure's message from the command that it advises. A name cannot pass for one."""
    if not (stop := _STOP.match(message)):
        return message, ""
    figures, _, command = message[stop.end() :].partition(" Continue it with: ")
    return stop[0] + figures, command


def warning(event: BudgetWarned, shown: Callable[[int], str]) -> str:
    return f"{SHARED} {event.owner!r} has used {shown(event.used)} of {shown(event.allowed)}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
