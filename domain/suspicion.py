"""Finding the handler that kills its process, among those that die with it.

A worker's death says nothing of its cause, so after one loss the tasks are retried together, at
full speed. After a second, or when one more would end a task, it is kept apart from all suspects.
"""

from enum import IntEnum
from typing import Protocol

WORKER_LOST = "WorkerLost"


class Suspicion(IntEnum):
    NONE = 0
    SLIGHT = 1
    """It may share a worker with others like it."""
    STRONG = 2
    """It shares a worker with no other suspect."""

    def may_join(self, company: "Suspicion") -> bool:
        """`company` is the strongest suspicion among a worker's running handlers."""
        return not (self and company) or Suspicion.STRONG not in (self, company)


class Company(Protocol):
    """The suspects that one worker is running."""

    def has_room(self, suspicion: Suspicion) -> bool: ...

    def add(self, suspicion: Suspicion) -> None: ...


def suspicion(losses: int, attempts_left: int) -> Suspicion:
    if not losses:
        return Suspicion.NONE
    return Suspicion.STRONG if losses > 1 or attempts_left == 1 else Suspicion.SLIGHT


def loss_message(worker: str, handler: str, losses: int) -> str:
    message = f"The worker {worker} was lost while it ran {handler!r}."
    if losses > 1:
        message += f" That makes {losses} times: the handler may be killing its process."
    return message
