"""What a worker can run."""

from dataclasses import dataclass

from .demands import Lane


@dataclass(frozen=True, slots=True)
class Abilities:
    worker: str
    handlers: frozenset[str]
    codes: frozenset[str]
    queues: frozenset[str] | None = None
    """Absent if the worker serves every queue."""

    def can_take(self, lane: Lane) -> bool:
        return not lane.queue or (
            (self.queues is None or lane.queue in self.queues)
            and (lane.handler is None or lane.handler in self.handlers)
            and (lane.code is None or lane.code in self.codes)
            and self.worker not in lane.unfit_workers
        )
