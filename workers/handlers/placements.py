"""Reports that ask for a hold. One that must wait is applied again when its wait may be over.

A handler that cannot wait in `ctx.spend` steps back. Its next attempt is opened at once, so that
it keeps its place in line, but the handler is not called until the hold's turn has come.
"""

from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import ClassVar

from ...domain.budgets import lines
from ...domain.budgets.deadlocks import Way, WayOut
from ...domain.commands import attempts, corrections, queueing, spending
from ...domain.commands.attempts import Ticket
from ...domain.commands.spending import KeptOut, Refused
from ...domain.errors import BudgetExceededError
from ...domain.run.aggregate import Run
from ...domain.run.meter_readings import MeterReadings
from ...domain.run.progress import WaitingHold
from .context import Halted
from .reports import Deferral, KeptPlace, Report, awaited


@dataclass(slots=True, eq=False)
class Rejoining(Deferral):
    """The handler has stepped back, and its next attempt is to wait in its stead."""

    hold: WaitingHold = field(kw_only=True)

    def reopen(self, run: Run, worker: str, readings: MeterReadings) -> Ticket | None:
        if ticket := attempts.reopen(run, self.attempt.ticket, worker, readings):
            hold = self.hold._replace(token=ticket.token, has_spent=False, is_uncalled=True)
            queueing.join(run, hold, 0, readings)
        return ticket


@dataclass(slots=True, eq=False)
class Request(Report):
    """For room in the run's budgets. While it waits, `confirm` returns False."""

    is_last: ClassVar[bool] = False

    amount: int
    asked_at: float = field(default=lines.BACK, kw_only=True)
    queued: int = field(default=0, kw_only=True)
    """The number of its wait, once that is durable."""
    way_out: WayOut | None = field(default=None, kw_only=True)
    is_withdrawn: bool = field(default=False, init=False)
    _closes_line: bool = field(default=False, init=False)
    _queueing: int = field(default=0, init=False)

    @property
    def way(self) -> Way | None:
        return self.way_out.way if self.way_out else None

    def prepare(self, clock: Callable[[], float], *, is_crowded: bool) -> None:
        """Its place in line is from when the handler asked, however late the engine gets to it."""
        self._closes_line = is_crowded
        if self.asked_at == lines.BACK:
            # Another thread may run between the two readings, which would make it seem earlier.
            seconds = max(clock() - self.seconds_ago for _ in range(3))
            self.asked_at = datetime.fromtimestamp(seconds, UTC).timestamp()  # As it is stored.

    def _may_go_out_of_turn(self) -> bool:
        return self.way is Way.OUT_OF_TURN

    def _obstacle(self, run: Run, readings: MeterReadings) -> Refused | KeptOut | None:
        asked_at = lines.FRONT if self._may_go_out_of_turn() else self.asked_at
        return spending.obstacle(run, self.attempt.ticket, self.amount, readings, asked_at)

    def _wish(self, kept_out: KeptOut) -> WaitingHold:
        attempt = self.attempt
        hold = queueing.wish(attempt.ticket, kept_out, self.asked_at, has_spent=bool(attempt.holds))
        return queueing.closing(hold) if self._closes_line else hold

    def _giving_way(self, obstacle: Refused | KeptOut | None) -> Deferral | None:
        """If it has been told to, and would pay nothing twice."""
        if self.attempt.holds:
            return None
        if self.way_out and self.way is Way.STEP_BACK and isinstance(obstacle, KeptOut):
            return Deferral(self.attempt, 0, obstacle.gate_behind(self.way_out.room_for))
        return Deferral(self.attempt, 0) if self.way is Way.HANDOVER else None

    def _still_waits(self) -> bool:
        self.queued, self.way_out = self._queueing, None
        return bool(self.queued)


@dataclass(slots=True, eq=False)
class Placement(Request):
    labels: dict[str, str]
    may_wait: bool
    answer: Future[int] = field(default_factory=awaited)
    _outcome: int | Refused | Deferral | None = field(default=None, init=False)

    def apply(self, run: Run, readings: MeterReadings) -> None:
        self._outcome, self._queueing, ticket = None, 0, self.attempt.ticket
        if not (step_run := attempts.open_step_run(run, ticket)):
            return
        obstacle = None if self.is_withdrawn else self._obstacle(run, readings)
        if not self.is_withdrawn and (deferral := self._giving_way(obstacle)):
            self._outcome = deferral
        elif not isinstance(obstacle, KeptOut):
            self._outcome = obstacle
        elif (instead := self._instead_of_waiting(obstacle, readings)) is not None:
            self._outcome = instead
        else:
            self._queueing = queueing.join(run, self._wish(obstacle), self.queued, readings)
            return
        queueing.leave(run, self.queued, readings)
        if not (self._outcome or self.is_withdrawn):
            self._outcome = spending.place(run, ticket, step_run, self.amount, self.labels)

    def take_back_if_closed(self, run: Run) -> None:
        """The decision that placed the hold may have gone on to close its attempt."""
        attempt, hold = self.attempt, self._outcome
        if isinstance(hold, int) and not attempts.open_step_run(run, attempt.ticket):
            corrections.take_back(run, attempt.step, hold, self.amount, self.labels)
            self._outcome = None

    @property
    def refusal(self) -> BudgetExceededError | None:
        return self._outcome.error if isinstance(self._outcome, Refused) else None

    def _may_go_out_of_turn(self) -> bool:
        """One that has spent and cannot wait would pay twice for stepping back."""
        return self.way is Way.OUT_OF_TURN or bool(self.attempt.holds and not self.may_wait)

    def _instead_of_waiting(
        self, kept_out: KeptOut, readings: MeterReadings
    ) -> Refused | Deferral | None:
        attempt = self.attempt
        if self.way is Way.REFUSAL:
            return kept_out.refused(readings)
        # The whole of another step is too long a wait to count against this one's timeout.
        if not self.may_wait or (
            attempt.timeout and not (attempt.holds or kept_out.is_only_by_holds)
        ):
            return Rejoining(attempt, 0, hold=self._wish(kept_out.with_own_holds()))
        return None

    def confirm(self, run: Run) -> bool:
        if self._still_waits():
            return False
        match self._outcome:
            case int(hold) if attempts.open_step_run(run, self.attempt.ticket):
                self.attempt.holds[hold] = self.amount
                self.attempt.unsettled.add(hold)
                self.answer.set_result(hold)
            case Refused() as refused:
                self.attempt.refusals.append(refused)
                # The engine's frames would keep the run in a cycle.
                self.answer.set_exception(refused.error.with_traceback(None))
            case Deferral() as deferral:
                self.attempt.making_way = deferral
                self.answer.set_exception(
                    Halted("Other work holds the budget. This will be rerun.")
                )
            case _:
                self.abandon()
        return True

    def abandon(self) -> None:
        self.answer.set_exception(Halted("The attempt was closed, so it may spend no more."))


@dataclass(slots=True, eq=False)
class Recall(Request):
    """The wait of an attempt whose handler has yet to be called. Its first hold takes the place."""

    launch: Callable[[], None]
    send: Callable[[Report], None]
    _deferring: Deferral | None = field(default=None, init=False)
    _kept: int = field(default=0, init=False)

    def apply(self, run: Run, readings: MeterReadings) -> None:
        self._deferring, self._queueing, self._kept = None, 0, 0
        if not (run.is_active and (hold := run.progress.waiting_holds.get(self.queued))):
            return
        obstacle = self._obstacle(run, readings)
        if deferral := self._giving_way(obstacle):
            self._deferring = deferral
        elif not isinstance(obstacle, KeptOut):
            self._kept = queueing.join(run, hold._replace(is_uncalled=False), self.queued, readings)
        else:
            hold = self._wish(obstacle)._replace(is_uncalled=True)
            self._queueing = queueing.join(run, hold, self.queued, readings)

    def confirm(self, run: Run) -> bool:
        place = KeptPlace(self.asked_at, self._kept, self.way_out)
        if self._still_waits():
            return False
        if self._kept:
            self.attempt.kept_place = place
            self.launch()
        else:
            self.abandon()
        return True

    def abandon(self) -> None:
        self.send(self._deferring or Deferral(self.attempt, 0))


@dataclass(slots=True, eq=False)
class Withdrawal(Report):
    """The handler has stopped waiting for a hold. This only makes the engine look at its run."""

    is_last: ClassVar[bool] = False

    def apply(self, run: Run, readings: MeterReadings) -> None:
        pass
