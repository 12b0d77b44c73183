"""A run's open steps, and the questions that are asked of them at every event.

An answer holds the steps that can matter to the question, in the order that they were opened, and
may hold others: the caller still judges each. While there are few, every answer is all of them.
"""

from collections.abc import Iterable
from datetime import datetime
from typing import Annotated, Any

from pydantic import AfterValidator, GetCoreSchemaHandler, PlainSerializer
from pydantic_core import core_schema

from .step_run import StepRun


class StepRuns(dict[int, StepRun]):
    """By number."""

    __slots__ = ()

    def peek(self, number: int) -> StepRun | None:
        """For one who will not change it."""
        return self.get(number)

    def running(self) -> Iterable[StepRun]:
        """Those with an open attempt."""
        return self.values()

    def running_in_groups(self) -> Iterable[StepRun]:
        """Those with an open attempt that counts towards a limit on its handler."""
        return self.values()

    def held_back(self) -> Iterable[StepRun]:
        """Those that a meter has kept from starting a task."""
        return self.values()

    def awaiting_decisions(self) -> Iterable[StepRun]:
        return self.values()

    def timeouts(self) -> Iterable[StepRun]:
        """The timers that stand for a function's timeouts."""
        return self.values()

    def with_due_work(self) -> Iterable[StepRun]:
        """Those that settle which work is due for the run, and when."""
        return self.values()

    def to_start(self) -> Iterable[StepRun]:
        """Those with tasks left, one by one. Events may be recorded in between."""
        return tuple(self.values())

    def first_to_end(self) -> Iterable[StepRun]:
        """One of those whose end has the earliest time."""
        return self.values()

    def ending(self, now: datetime) -> Iterable[StepRun]:
        """Those that are first to end by now, and those whose end has come but has no time."""
        return self.values()

    def starting_runs(self) -> Iterable[StepRun]:
        return self.values()

    def awaiting_runs(self) -> Iterable[StepRun]:
        """Those that wait for other runs, decided or not."""
        return self.values()

    def undecided(self, run_id: str | None = None) -> Iterable[StepRun]:
        """Those that the end of this run, or of any, could still decide."""
        return self.values()

    def awaiting_signal(self, name: str) -> Iterable[StepRun]:
        """The first wait for the signal."""
        return self.values()

    def awaiting_signals(self) -> Iterable[StepRun]:
        """The first wait for each signal."""
        return self.values()

    def of_each_status(self) -> Iterable[StepRun]:
        """The first that runs handlers, and the first of each kind of wait."""
        return self.values()

    def backdated(self) -> Iterable[StepRun]:
        return self.values()

    def last_unbegun(self) -> Iterable[StepRun]:
        """The latest of those that wait for a worker to begin them."""
        return self.values()

    def note_signal(self, name: str) -> None:
        """A signal of this name has come, or was taken."""

    def copy(self) -> "StepRuns":
        return StepRuns({number: step_run.copy() for number, step_run in self.items()})

    @classmethod
    def __get_pydantic_core_schema__(
        cls, _: Any, handler: GetCoreSchemaHandler
    ) -> core_schema.CoreSchema:
        # A call into Python for each step lets other threads run during a large snapshot.
        number = Annotated[int, AfterValidator(lambda n: n), PlainSerializer(lambda n: n)]
        return core_schema.no_info_after_validator_function(cls, handler(dict[number, StepRun]))
