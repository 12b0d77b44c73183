"""What attempts tell the engine.

A report is applied again whenever a commit is refused, so `apply` changes nothing but the run.
`confirm` comes once, when the result is durable.
"""

from __future__ import annotations

from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar

from ..domain.commands import attempts, spending
from ..domain.commands.spending import KeptOut, Refused
from ..domain.failure import Failure
from ..domain.gauges import Gauges
from ..domain.meters import Gate
from ..domain.reports import budget_of
from ..domain.run import Run
from ..domain.state import Update
from ..infrastructure.writes import Write
from .context import Halted
from .stalls import Stall

if TYPE_CHECKING:
    from .attempt import Attempt


@dataclass(slots=True, eq=False)
class Report:
    is_last: ClassVar[bool] = True
    """Whether the handler has returned, which frees its slot."""

    attempt: Attempt

    def apply(self, run: Run, gauges: Gauges) -> None:
        raise NotImplementedError

    def confirm(self, run: Run) -> bool:
        """False if the report must be tried again later."""
        return True

    def abandon(self) -> None:
        """The report will never be committed."""


@dataclass(slots=True, eq=False)
class Success(Report):
    output: Update | bytes

    def apply(self, run: Run, gauges: Gauges) -> None:
        attempts.succeed(run, self.attempt.ticket, self.output)


@dataclass(slots=True, eq=False)
class Setback(Report):
    failure: Failure
    may_retry: bool = True

    def apply(self, run: Run, gauges: Gauges) -> None:
        attempts.fail(run, self.attempt.ticket, self.failure, may_retry=self.may_retry)


@dataclass(slots=True, eq=False)
class Timeout(Report):
    is_last: ClassVar[bool] = False

    def apply(self, run: Run, gauges: Gauges) -> None:
        attempt = self.attempt
        message = f"{attempt.handler.name!r} timed out after {attempt.timeout:g} s."
        attempts.fail(
            run, attempt.ticket, Failure("step_failed", attempt.step, message, "TimeoutError")
        )


@dataclass(slots=True, eq=False)
class Deferral(Report):
    seconds: float
    gate: Gate | None = None

    def apply(self, run: Run, gauges: Gauges) -> None:
        attempts.defer(run, self.attempt.ticket, self.seconds, self.gate)


@dataclass(slots=True, eq=False)
class Escape(Report):
    refused: Refused

    def apply(self, run: Run, gauges: Gauges) -> None:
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
    may_wait: bool
    answer: Future[int] = field(default_factory=_awaited)
    outcome: int | Refused | KeptOut | None = None
    waits: bool = False

    def apply(self, run: Run, gauges: Gauges) -> None:
        ticket = self.attempt.ticket
        visit = attempts.open_visit(run, ticket)
        self.outcome = spending.place(run, ticket, visit, self.amount, gauges) if visit else None

    def weigh_waiting(self, run: Run, gauges: Gauges, write: Write) -> None:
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
        if not attempt.stall.is_deadlock(run, kept_out, gauges, has_spent=has_spent):
            self.waits = True
            attempt.stall.announce(run, kept_out, write)
        elif has_spent:
            self.outcome = kept_out.refused(gauges)

    def confirm(self, run: Run) -> bool:
        if self.waits:
            return False
        self.attempt.stall = None
        match self.outcome:
            case int(hold) if attempts.open_visit(run, self.attempt.ticket):
                self.attempt.holds[hold] = self.amount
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
    amount: int
    answer: Future[None] = field(default_factory=_awaited)

    def apply(self, run: Run, gauges: Gauges) -> None:
        attempt, hold = self.attempt, self.hold
        held = attempt.holds[hold]
        spending.settle(run, attempt.ticket, attempt.step, hold, held, self.amount, gauges)

    def confirm(self, run: Run) -> bool:
        self.attempt.budget = budget_of(run)
        self.answer.set_result(None)
        return True

    def abandon(self) -> None:
        self.answer.set_result(None)
