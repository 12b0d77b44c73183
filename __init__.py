"""Durable workflows whose budgets hold."""

from .application.builder.workflow import Workflow
from .application.commands.sessions import Session
from .application.history.event_stream import LoggedEvent
from .application.history.reins_log import ReinsLog
from .application.queries.forecasts import Forecast
from .application.queries.shared_budgets import SharedBudget
from .application.reins import Reins
from .application.streams.cursor import Chunk
from .domain.budgets.ledger import Charge, Usage
from .domain.budgets.units import usd
from .domain.errors import (
    ArgumentError,
    BudgetExceededError,
    DatabaseError,
    DatabaseUnavailableError,
    DefinitionError,
    IdempotencyConflictError,
    InvalidExportError,
    NoReplyError,
    NotDurableError,
    PayloadError,
    ReinsError,
    ResultTimeoutError,
    RunEndedError,
    RunFailedError,
    RunNotFoundError,
    RunStateError,
    SignalTimeoutError,
    StepFailedError,
    WorkflowNotFoundError,
)
from .domain.failure import Failure
from .domain.model import Event
from .domain.retries import CallRefusedError, NonRetryableError, RetryLater
from .domain.status import OpenDecision, Pending, RunSummary, Status, WorkflowStatus
from .domain.values.receipts import Receipt
from .domain.values.state import END
from .workers.code.messages import Message
from .workers.code.workflow_run import WorkflowRun, current_run
from .workers.handlers.context import Context, Hold, current_context
from .workers.telemetry.logs import RunIdFilter
from .workers.worker import Worker

__all__ = [
    "END",
    "ArgumentError",
    "BudgetExceededError",
    "CallRefusedError",
    "Charge",
    "Chunk",
    "Context",
    "DatabaseError",
    "DatabaseUnavailableError",
    "DefinitionError",
    "Event",
    "Failure",
    "Forecast",
    "Hold",
    "IdempotencyConflictError",
    "InvalidExportError",
    "LoggedEvent",
    "Message",
    "NoReplyError",
    "NonRetryableError",
    "NotDurableError",
    "OpenDecision",
    "PayloadError",
    "Pending",
    "Receipt",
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
    "Session",
    "SharedBudget",
    "SignalTimeoutError",
    "Status",
    "StepFailedError",
    "Usage",
    "Worker",
    "Workflow",
    "WorkflowNotFoundError",
    "WorkflowRun",
    "WorkflowStatus",
    "current_context",
    "current_run",
    "usd",
]
