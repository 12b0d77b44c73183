"""Finding the handler that kills its process, among those that die with it.

A worker's death says nothing of its cause, so after one loss the tasks are retried together, at
full speed. After a second, or when one more would end a task, it runs apart from every other task
that has been lost.
"""

from enum import IntEnum
from typing import Protocol

from ..run.step_run import StepRun


class Isolation(IntEnum):
    NONE = 0
    PARTIAL = 1
    """It may share a worker with others like it."""
    FULL = 2
    """It shares a worker with no other task that has been lost."""

    def may_join(self, neighbours: "Isolation") -> bool:
        """`neighbours` is the strictest isolation among a worker's running handlers."""
        return not (self and neighbours) or Isolation.FULL not in (self, neighbours)


class Neighbours(Protocol):
    """The tasks that one worker is running, of those that have been lost before."""

    def has_room(self, isolation: Isolation) -> bool: ...

    def add(self, isolation: Isolation) -> None: ...


def isolation_of(step_run: StepRun, index: int) -> Isolation:
    """Of a task that is not running."""
    task = step_run.waiting.get(index)
    if task is None or not task.losses:
        return Isolation.NONE
    is_last_chance = step_run.call(index).max_attempts - task.failures == 1
    return Isolation.FULL if task.losses > 1 or is_last_chance else Isolation.PARTIAL


def loss_message(worker: str, handler: str, losses: int) -> str:
    message = f"The worker {worker} was lost while it ran {handler!r}."
    if losses > 1:
        message += f" That makes {losses} times: the handler may be killing its process."
    return message
