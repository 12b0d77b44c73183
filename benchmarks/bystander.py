"""What a load costs somebody else: a run of one step, timed alone and then beside the load."""

import statistics
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import psutil

from .study import Ratio
from .task import STATE, Metrics, require
from .worker import Define, worker_process

if TYPE_CHECKING:
    from .engines.reins import ReinsEngine

SAMPLES = 30
PAUSE_SECONDS = 0.01
MEMORY_SAMPLE_SECONDS = 0.02


def typical(title: str) -> Ratio:
    """The row for a load that stays as it is."""
    return Ratio(f"{title}: bystander alone, beside, p50 ms", "alone_ms", "beside_ms")


def worst(title: str) -> Ratio:
    """The row for a load that passes, and may hold up only one of the runs beside it."""
    return Ratio(f"{title}: bystander alone, worst beside, ms", "alone_ms", "worst_ms")


class Bystander:
    def __init__(self, engine: "ReinsEngine", pid: int, options: dict[str, Any]) -> None:
        self._app, self._options = engine.app, options
        self._workflow = engine.app.workflow("bystander").then(engine.advance)
        self.worker = psutil.Process(pid)
        self._peak_bytes = 0
        self._times_ms(lambda: True)  # Warms both processes.
        self._alone_ms = statistics.median(self._times_ms(lambda: True))

    def beside(self, until: Callable[[], object] = lambda: True) -> Metrics:
        """Time runs one after another: `SAMPLES` of them, and more until the load has passed."""
        times = self._times_ms(until)
        return {
            "alone_ms": self._alone_ms,
            "beside_ms": statistics.median(times),
            "worst_ms": max(times),
            "peak_mib": self._peak_bytes / 2**20,
        }

    def cpu_percent(self, seconds: float = 5) -> float:
        """The worker's share of a core, while the bystander does nothing."""
        return self.worker.cpu_percent(interval=seconds)

    def watch_memory(self, stopped: threading.Event) -> None:
        while not stopped.wait(MEMORY_SAMPLE_SECONDS):
            self._peak_bytes = max(self._peak_bytes, self.worker.memory_info().rss)

    def _times_ms(self, until: Callable[[], object]) -> list[float]:
        times: list[float] = []
        while len(times) < SAMPLES or not until():
            time.sleep(PAUSE_SECONDS)
            began = time.perf_counter()
            result = self._app.result(self._workflow.dispatch(STATE, **self._options), timeout=600)
            times.append((time.perf_counter() - began) * 1000)
            require(result["count"], 1)
        return times


@contextmanager
def bystander(
    engine: "ReinsEngine", define: Define | None = None, concurrency: int = 8, **options: Any
) -> Iterator[Bystander]:
    """Start a worker in another process, and time the bystander alone. Then add the load.

    The worker calls `define(app)` first. `options` are those of the bystander's dispatches.
    """
    with worker_process(replace(engine.trial, concurrency=concurrency), define) as pid:
        timed, stopped = Bystander(engine, pid, options), threading.Event()
        watcher = threading.Thread(target=timed.watch_memory, args=[stopped])
        watcher.start()
        try:
            yield timed
        finally:
            stopped.set()
            watcher.join()
