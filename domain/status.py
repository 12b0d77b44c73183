"""What queries tell of a run."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum
from typing import Any

from .failure import Failure


class Status(StrEnum):
    RUNNING = "running"
    WAITING_FOR_SIGNAL = "waiting_for_signal"
    WAITING_FOR_WORKFLOWS = "waiting_for_workflows"
    PAUSED = "paused"
    COMPENSATING = "compensating"
    COMPLETED = "completed"
    FAILED = "failed"
    CANCELLED = "cancelled"

    @property
    def has_ended(self) -> bool:
        return self in _ENDED


_ENDED = frozenset({Status.COMPLETED, Status.FAILED, Status.CANCELLED})
UNFINISHED = frozenset(Status) - _ENDED


@dataclass(frozen=True, slots=True)
class Pending:
    """Why an unfinished run is where it is.

    `kind` is one of queued, attempt, retry, held_back, timer, signal, decision, workflows, paused
    and blocked. `no_worker`, and the sentence that it adds to `message`, tell of the workers and
    not of the run's history, so they are absent from a replay and take no part in equality.
    """

    kind: str
    message: str = field(compare=False)
    handler: str | None = None
    attempt: int | None = None
    worker: str | None = None
    last_error: str | None = None
    until: datetime | None = None
    signals: tuple[str, ...] = ()
    workflow_ids: tuple[str, ...] = ()
    no_worker: bool = field(default=False, compare=False)
    checkpoint: Any = field(default=None, compare=False)
    """What that task last gave to `ctx.checkpoint`. It is no part of the history either."""

    def __str__(self) -> str:
        return self.message


@dataclass(frozen=True, slots=True)
class OpenDecision:
    """A gate that waits for `approve` or `reject`, which take its name as `step`."""

    name: str
    about: Any = None


@dataclass(frozen=True, slots=True)
class RunSummary:
    """A row of the run list."""

    id: str
    name: str
    status: Status
    current_step: str | None
    definition_version: str | None
    definition_hash: str
    idempotency_key: str | None
    parent_id: str | None
    tags: dict[str, str]
    error_type: str | None
    transitions: int
    cost_units: int
    created_at: datetime
    updated_at: datetime
    tenant: str | None = None


@dataclass(frozen=True, slots=True)
class WorkflowStatus:
    """All that is known of a run, as of one event."""

    id: str
    name: str
    status: Status
    state: dict[str, Any]
    current_step: str | None
    pending: Pending | None
    failure: Failure | None
    parent_id: str | None
    tags: dict[str, str]
    created_at: datetime
    updated_at: datetime
    ended_at: datetime | None
    definition_version: str | None
    definition_hash: str
    idempotency_key: str | None
    budget: Mapping[str, int]
    queue: str
    priority: int
    shared_budget: str | None
    event_version: int
    shared_budgets: list[str] = field(default_factory=list)
    """All that the run draws on. `shared_budget` is the first."""
    tenant: str | None = None
    decisions: list[OpenDecision] = field(default_factory=list)
    """The open gates, oldest first."""
