"""What attempts tell the engine.

A report is applied again whenever a commit is refused, so `apply` changes nothing but the run.
`confirm` comes once, when the result is durable.
"""

import time
from collections.abc import Mapping
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, ClassVar

from ...application.registry.handlers import Handler
from ...domain.budgets.ledger import Spent
from ...domain.budgets.meters import Gate
from ...domain.commands import attempts, spending
from ...domain.commands.attempts import Ticket
from ...domain.commands.spending import KeptOut, Refused
from ...domain.failure import Failure
from ...domain.run.aggregate import Run
from ...domain.run.meter_readings import MeterReadings
from ...domain.run.status_report import budget_of
from ...domain.values.state import Update
from ...infrastructure.database.writes import Write
from .context import Halted
from .hold_deadlocks import Stall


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
    made_way_for: KeptOut | None = None
    stall: Stall | None = None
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
        """False if the report must be tried again later."""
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


def _awaited() -> Future[Any]:
    """A future that whoever waits for it cannot cancel."""
    future: Future[Any] = Future()
    future.set_running_or_notify_cancel()
    return future


@dataclass(slots=True, eq=False)
class Placement(Report):
    is_last: ClassVar[bool] = False

    amount: int
    labels: dict[str, str]
    may_wait: bool
    answer: Future[int] = field(default_factory=_awaited)
    outcome: int | Refused | KeptOut | None = None
    waits: bool = False

    def apply(self, run: Run, readings: MeterReadings) -> None:
        ticket = self.attempt.ticket
        step_run = attempts.open_step_run(run, ticket)
        self.outcome = (
            spending.place(run, ticket, step_run, self.amount, self.labels, readings)
            if step_run
            else None
        )

    def weigh_waiting(self, run: Run, readings: MeterReadings, write: Write) -> None:
        """A hold that is kept out waits. Failing that, its attempt steps back, to be rerun.

        An attempt that has spent would pay twice for that. So it waits for declared costs too,
        and in a deadlock it is refused.
        """
        attempt, kept_out, self.waits = self.attempt, self.outcome, False
        if not isinstance(kept_out, KeptOut):
            return
        has_spent = bool(attempt.holds)
        if not (self.may_wait and (has_spent or kept_out.is_only_by_holds)):
            return
        if attempt.stall is None or attempt.stall.amounts != kept_out.amounts:
            attempt.stall = Stall(kept_out.amounts, run.now.timestamp())
        if not attempt.stall.is_deadlock(run, kept_out, readings, has_spent=has_spent):
            self.waits = True
            attempt.stall.announce(run, kept_out, write)
        elif has_spent:
            self.outcome = kept_out.refused(readings)

    def confirm(self, run: Run) -> bool:
        if self.waits:
            return False
        self.attempt.stall = None
        match self.outcome:
            case int(hold) if attempts.open_step_run(run, self.attempt.ticket):
                self.attempt.holds[hold] = self.amount
                self.attempt.unsettled.add(hold)
                self.answer.set_result(hold)
            case Refused() as refused:
                self.attempt.refusals.append(refused)
                self.answer.set_exception(refused.error)
            case KeptOut() as kept_out:
                self.attempt.made_way_for = kept_out
                self.answer.set_exception(
                    Halted("Other work holds the budget. This will be rerun.")
                )
            case _:
                self.abandon()
        return True

    def abandon(self) -> None:
        self.answer.set_exception(Halted("The attempt was closed, so it may spend no more."))


@dataclass(slots=True, eq=False)
class Settlement(Report):
    is_last: ClassVar[bool] = False

    hold: int
    spent: Spent
    answer: Future[None] = field(default_factory=_awaited)

    def apply(self, run: Run, readings: MeterReadings) -> None:
        attempt, hold = self.attempt, self.hold
        held = attempt.holds[hold]
        spending.settle(run, attempt.ticket, attempt.step, hold, held, self.spent, readings)

    def confirm(self, run: Run) -> bool:
        self.attempt.budget = budget_of(run)
        self._answer()
        return True

    def abandon(self) -> None:
        self._answer()

    def _answer(self) -> None:
        self.attempt.unsettled.discard(self.hold)
        self.answer.set_result(None)
