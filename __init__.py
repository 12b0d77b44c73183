"""Durable workflows whose budgets hold."""

from .application.administering import SharedBudget
from .application.app import Reins
from .application.event_stream import LoggedEvent
from .application.log import ReinsLog
from .application.workflow import Workflow
from .domain.errors import (
    ArgumentError,
    BudgetExceededError,
    DatabaseError,
    DatabaseUnavailableError,
    DefinitionError,
    IdempotencyConflictError,
    InvalidExportError,
    NonRetryableError,
    NotDurableError,
    PayloadError,
    ReinsError,
    ResultTimeoutError,
    RetryLater,
    RunEndedError,
    RunFailedError,
    RunNotFoundError,
    RunStateError,
    SignalTimeoutError,
    StepFailedError,
    WorkflowNotFoundError,
)
from .domain.events.base import Event
from .domain.failure import Failure
from .domain.state import END
from .domain.status import Pending, RunSummary, Status, WorkflowStatus
from .workers.code.handle import WorkflowRun
from .workers.context import Context, Hold
from .workers.journal import RunIdFilter
from .workers.worker import Worker

__all__ = [
    "END",
    "ArgumentError",
    "BudgetExceededError",
    "Context",
    "DatabaseError",
    "DatabaseUnavailableError",
    "DefinitionError",
    "Event",
    "Failure",
    "Hold",
    "IdempotencyConflictError",
    "InvalidExportError",
    "LoggedEvent",
    "NonRetryableError",
    "NotDurableError",
    "PayloadError",
    "Pending",
    "Reins",
    "ReinsError",
    "ReinsLog",
    "ResultTimeoutError",
    "RetryLater",
    "RunEndedError",
    "RunFailedError",
    "RunIdFilter",
    "RunNotFoundError",
    "RunStateError",
    "RunSummary",
    "SharedBudget",
    "SignalTimeoutError",
    "Status",
    "StepFailedError",
    "Worker",
    "Workflow",
    "WorkflowNotFoundError",
    "WorkflowRun",
    "WorkflowStatus",
]
