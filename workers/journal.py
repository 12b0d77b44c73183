"""Log records for what a worker has committed. Each carries the run's id as `run_id`."""

import logging
from collections.abc import Iterable

from ..domain.events.base import RunEvent
from ..domain.events.code import Blocked
from ..domain.events.lifecycle import BudgetExceeded, Cancelled, Completed, Failed
from ..domain.events.tasks import AttemptFailed

_TOLD = frozenset({AttemptFailed, Blocked, BudgetExceeded, Cancelled, Completed, Failed})

_logger = logging.getLogger("reins")
_logger.addHandler(logging.NullHandler())


def log(events: Iterable[RunEvent]) -> None:
    for event in events:
        if type(event) in _TOLD:
            level = logging.INFO if isinstance(event, Completed | Cancelled) else logging.WARNING
            if _logger.isEnabledFor(level):
                run_id = event.originator_id
                _logger.log(level, "Run %s %s", run_id, _what(event), extra={"run_id": run_id})


def _what(event: RunEvent) -> str:
    """Users' text is quoted, so that it cannot forge a line or steer a terminal."""
    match event:
        case AttemptFailed():
            return f"failed attempt {event.attempt} of {event.step!r}: {str(event.failure)!r}"
        case Failed():
            return f"failed at {event.failure.step!r}: {str(event.failure)!r}"
        case BudgetExceeded():
            figures = f"allows {event.allowed}, and it needs {event.needed}"
            return f"stopped at {event.step!r}: {event.limit} {figures}"
        case Blocked():
            return f"is blocked: its history has {event.recorded}, not {event.asked}"
        case _:
            return event.type.lower()
