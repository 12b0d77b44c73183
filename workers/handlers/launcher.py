"""Where handlers run: async ones on the worker's loop, and sync ones on threads."""

import asyncio
import threading
from queue import SimpleQueue

from .attempt import Attempt


class Launcher:
    def __init__(self, loop: asyncio.AbstractEventLoop, deps: object) -> None:
        self._loop = loop
        self._deps = deps
        self._queue: SimpleQueue[Attempt | None] = SimpleQueue()
        self._threads = 0
        self._tasks: set[asyncio.Task[None]] = set()

    def launch(self, attempts: list[Attempt], in_flight: int) -> None:
        """`in_flight` counts these attempts, and all earlier ones that have not returned."""
        on_loop = []
        for attempt in attempts:
            if attempt.handler.is_async:
                on_loop.append(attempt)
                continue
            self._queue.put(attempt)
            if self._threads < in_flight:
                self._threads += 1
                # A daemon, so that a handler which never returns cannot keep the process alive.
                threading.Thread(target=self._work, name="reins-handler", daemon=True).start()
        if on_loop:
            self._loop.call_soon_threadsafe(self._spawn, on_loop)

    def cancel(self, attempt: Attempt) -> None:
        """A thread cannot be stopped. It sees `ctx.cancelled`, and keeps its slot meanwhile."""
        if not attempt.is_cancelled:
            attempt.is_cancelled = True
            self._loop.call_soon_threadsafe(lambda: attempt.task and attempt.task.cancel())

    async def close(self, patience_seconds: float) -> None:
        """Let cancelled handlers unwind while their `deps` are still open."""
        for _ in range(self._threads):
            self._queue.put(None)
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=patience_seconds)

    def _work(self) -> None:
        while attempt := self._queue.get():
            attempt.run(self._deps, self._loop)
            del attempt  # Or an idle thread would keep its last state alive.

    def _spawn(self, attempts: list[Attempt]) -> None:
        for attempt in attempts:
            self._tasks.add(task := self._loop.create_task(attempt.run_async(self._deps)))
            task.add_done_callback(self._tasks.discard)
