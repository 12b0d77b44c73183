"""Threads that wait for the database, so that the engine's own thread does not have to."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any, TypeVar

Result = TypeVar("Result")


class Background:
    """Unlike an executor's, its threads are daemons: a silent server keeps no process alive."""

    def __init__(self, wake: Callable[[], object]) -> None:
        self._wake = wake
        self._jobs: SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None] = SimpleQueue()
        self._begun: SimpleQueue[None] = SimpleQueue()
        self._ended: SimpleQueue[None] = SimpleQueue()
        self._threads = 0

    def start(self, job: Callable[[], Result]) -> Future[Result]:
        """Returns once the job has begun. It would otherwise get the GIL only when we next wait."""
        future: Future[Result] = Future()
        self._jobs.put((job, future))
        if self._ended.empty():
            threading.Thread(target=self._work, name="reins-background", daemon=True).start()
            self._threads += 1
        else:
            self._ended.get()
        self._begun.get()
        return future

    def close(self) -> None:
        for _ in range(self._threads):
            self._jobs.put(None)

    def _work(self) -> None:
        while taken := self._jobs.get():
            self._begun.put(None)
            self._do(*taken)
            del taken  # Or an idle thread would keep its last values alive.
            self._ended.put(None)
            self._wake()

    def _do(self, job: Callable[[], Result], future: Future[Result]) -> None:
        try:
            future.set_result(job())
        except BaseException as error:  # noqa: BLE001 (it is raised to the engine)
            future.set_exception(error)
