"""Short cuts between callers and a worker in the same process. Nothing depends on them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ...domain.definitions.routing import Routing
from ...domain.run.aggregate import Run
from ..event_log.run_repository import Tracked
from ..fork_safety import ForkAware

Starter = Callable[[Routing, Callable[[], Tracked]], str | None]
"""Makes a new run, commits it and takes it on. Returns its id, or None if it stored nothing."""


class SameProcess(ForkAware):
    def __init__(self) -> None:
        self.after_fork_in_child()
        super().__init__()

    def after_fork_in_child(self) -> None:
        self.starters: tuple[Starter, ...] = ()
        self._waiters: dict[str, Callable[[Run], None]] = {}

    @contextmanager
    def starting_with(self, starter: Starter) -> Iterator[None]:
        self.starters += (starter,)
        try:
            yield
        finally:
            self.starters = tuple(other for other in self.starters if other is not starter)

    @contextmanager
    def awaiting(self, run_id: str, receive: Callable[[Run], None]) -> Iterator[None]:
        """Of several who wait for one run, the last is given it, and the others read it."""
        self._waiters[run_id] = receive
        try:
            yield
        finally:
            self._waiters.pop(run_id, None)

    def hand_over(self, run: Run) -> None:
        """Only a run that has durably completed. Any other end may be undone by a retry."""
        if receive := self._waiters.pop(run.id, None):
            receive(run)
