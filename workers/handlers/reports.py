"""What attempts tell the engine.

A report is applied again whenever a commit is refused, so `apply` changes nothing but the run.
`confirm` comes once, when the result is durable.
"""

import time
from collections.abc import Mapping
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

from ...application.registry.handlers import Handler
from ...domain.budgets import lines
from ...domain.budgets.deadlocks import WayOut
from ...domain.budgets.ledger import Spent
from ...domain.budgets.meters import Gate
from ...domain.commands import attempts, spending
from ...domain.commands.attempts import Ticket
from ...domain.commands.spending import Refused
from ...domain.failure import Failure
from ...domain.run.aggregate import Run
from ...domain.run.meter_readings import MeterReadings
from ...domain.run.status_report import budget_of
from ...domain.values.state import Update
from ..telemetry import logs


class KeptPlace(NamedTuple):
    """Where the hold for which a handler stepped back has waited meanwhile."""

    asked_at: float = lines.BACK
    queued: int = 0
    way_out: WayOut | None = None


@dataclass(eq=False)
class AttemptState:
    """What the engine knows of a handler that is running."""

    run_id: str
    ticket: Ticket
    handler: Handler
    step: str
    timeout: float | None
    refusals: list[Refused] = field(default_factory=list)
    holds: dict[int, int] = field(default_factory=dict)
    """The amount of each that it has placed, by number."""
    unsettled: set[int] = field(default_factory=set)
    blocked_at: str | None = None
    """Where it was seen to block the event loop."""
    making_way: "Deferral | None" = None
    """What it reports once its handler has been stopped for other work on its budget."""
    kept_place: KeptPlace | None = None
    is_concurrent: bool = False
    """It has asked for a hold before it had the answer about another."""
    budget: Mapping[str, int] = field(default_factory=dict)


@dataclass(slots=True, eq=False)
class Report:
    is_last: ClassVar[bool] = True
    """Whether the handler has returned, which frees its slot."""

    attempt: AttemptState
    made_at: float = field(init=False)

    def __post_init__(self) -> None:
        self.made_at = time.monotonic()

    @property
    def seconds_ago(self) -> float:
        """A report can wait long for a database that is down."""
        return time.monotonic() - self.made_at

    @property
    def size(self) -> int:
        """Of the result that it carries, in bytes."""
        return 0

    def apply(self, run: Run, readings: MeterReadings) -> None:
        raise NotImplementedError

    def confirm(self, run: Run) -> bool:
        """False if the report waits for room in a budget, and is then to be applied again."""
        return True

    def abandon(self) -> None:
        """The report will never be committed."""


@dataclass(slots=True, eq=False)
class Success(Report):
    output: Update | bytes

    @property
    def size(self) -> int:
        output = self.output
        return len(output) if isinstance(output, bytes) else 1 + sum(map(len, output.put.values()))

    def apply(self, run: Run, readings: MeterReadings) -> None:
        attempts.succeed(run, self.attempt.ticket, self.output, self.seconds_ago)


@dataclass(slots=True, eq=False)
class FailedAttempt(Report):
    failure: Failure
    may_retry: bool = True

    def apply(self, run: Run, readings: MeterReadings) -> None:
        attempts.fail(
            run,
            self.attempt.ticket,
            self.failure,
            may_retry=self.may_retry,
            seconds_ago=self.seconds_ago,
        )


@dataclass(slots=True, eq=False)
class Timeout(Report):
    is_last: ClassVar[bool] = False

    def apply(self, run: Run, readings: MeterReadings) -> None:
        attempt = self.attempt
        message = f"{attempt.handler.name!r} timed out after {attempt.timeout:g} s."
        if attempt.blocked_at:
            message += f" It blocked the event loop at {attempt.blocked_at}."
        attempts.fail(
            run, attempt.ticket, Failure("step_failed", attempt.step, message, "TimeoutError")
        )


@dataclass(slots=True, eq=False)
class Deferral(Report):
    seconds: float
    gate: Gate | None = None

    def apply(self, run: Run, readings: MeterReadings) -> None:
        attempts.defer(run, self.attempt.ticket, self.seconds, self.gate)


@dataclass(slots=True, eq=False)
class Handover(Deferral):
    """The engine gives the task back while its handler cannot run."""

    is_last: ClassVar[bool] = False


@dataclass(slots=True, eq=False)
class UncaughtRefusal(Report):
    refused: Refused

    def apply(self, run: Run, readings: MeterReadings) -> None:
        spending.let_escape(run, self.attempt.ticket, self.refused)


def awaited() -> Future[Any]:
    """A future that whoever waits for it cannot cancel."""
    future: Future[Any] = Future()
    future.set_running_or_notify_cancel()
    return future


@dataclass(slots=True, eq=False)
class Settlement(Report):
    is_last: ClassVar[bool] = False

    hold: int
    spent: Spent
    answer: Future[None] = field(default_factory=awaited)
    is_too_late: bool = False
    """The hold had been charged in full, and this is less."""

    def apply(self, run: Run, readings: MeterReadings) -> None:
        attempt, hold, spent = self.attempt, self.hold, self.spent
        held, is_open = attempt.holds[hold], attempts.open_step_run(run, attempt.ticket)
        self.is_too_late = not is_open and spent.cost_units < held
        spending.settle(run, attempt.ticket, attempt.step, hold, held, spent, readings)

    def confirm(self, run: Run) -> bool:
        self.attempt.budget = budget_of(run)
        self._answer()
        return True

    def abandon(self) -> None:
        self._answer()

    def _answer(self) -> None:
        if self.is_too_late:
            logs.settled_late(self.attempt.run_id, self.hold, self.spent.cost_units)
        self.attempt.unsettled.discard(self.hold)
        self.answer.set_result(None)
