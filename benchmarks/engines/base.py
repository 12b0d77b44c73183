"""What a workload asks of an engine."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any, Literal

from ..task import State
from ..trial import Trial

Kind = Literal["chain", "fanout", "signal", "stream"]


class Engine(ABC):
    """A run of `size` steps or branches ends with the task's state, at a count of `size`."""

    has_worker = True

    def __init__(self, trial: Trial) -> None:
        self.trial = trial

    def install(self) -> None:  # noqa: B027
        """Create the schema. Only the first client does this."""

    @abstractmethod
    def connect(self) -> None:
        """Open the client."""

    @abstractmethod
    def serve(self) -> None:
        """Get ready to run workflows in the background of this process."""

    def define(self, kind: Kind, size: int) -> None:  # noqa: B027
        """Do, before the clock starts, what an application would do on import."""

    @abstractmethod
    def start(self, kind: Kind, size: int) -> Any:
        """Dispatch a run under a fresh idempotency key, and return a handle."""

    def start_many(self, kind: Kind, size: int, count: int) -> list[Any]:
        return [self.start(kind, size) for _ in range(count)]

    @abstractmethod
    def result(self, handle: Any, poll_seconds: float) -> State:
        """Wait for the run's final state."""

    @abstractmethod
    def signal(self, handle: Any) -> Any:
        """Signal a waiting run, and return the handle to take its result from."""

    def stream(self, handle: Any) -> Iterable[object]:
        """Follow the values that a run of the kind "stream" emits, if the engine has streams."""
        raise NotImplementedError

    @abstractmethod
    def close(self) -> None:
        """Release the client."""
