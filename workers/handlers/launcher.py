"""Where handlers run: async ones on the worker's loop, and sync ones on threads."""

import asyncio
import contextvars
import decimal
import threading
from contextlib import closing
from queue import SimpleQueue

from . import exits
from .attempt import Attempt
from .thread_loops import ThreadLoop

_MOST_IDLE_THREADS = 256


class Launcher:
    def __init__(self, loop: asyncio.AbstractEventLoop, deps: object) -> None:
        self._loop = loop
        self._deps = deps
        self._queue: SimpleQueue[Attempt | None] = SimpleQueue()
        self._threads = 0
        self._tasks: dict[asyncio.Task[None], Attempt] = {}
        self._context = contextvars.copy_context()

    def launch(self, attempts: list[Attempt], in_flight: int) -> None:
        """`in_flight` counts these attempts, and all earlier ones that may have a thread."""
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
        while self._threads > in_flight + _MOST_IDLE_THREADS:  # Many may have waited for holds.
            self._threads -= 1
            self._queue.put(None)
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
        with closing(ThreadLoop()) as own_loop:
            while attempt := self._queue.get():
                own_loop.provide()
                self._new_context(attempt).run(attempt.run, self._deps, self._loop)
                del attempt  # Or an idle thread would keep its last state alive.

    def _spawn(self, attempts: list[Attempt]) -> None:
        for attempt in attempts:
            work = attempt.run_async(self._deps)
            task = self._loop.create_task(work, context=self._new_context(attempt))
            self._tasks[task] = attempt
            task.add_done_callback(self._forget)

    def _forget(self, task: asyncio.Task[None]) -> None:
        attempt = self._tasks.pop(task)
        if task.cancelled() and not attempt.task:  # By a stranger, before its first step.
            attempt.give_back()

    def _new_context(self, attempt: Attempt) -> contextvars.Context:
        """What was set when the worker started. Nothing that one handler sets reaches another."""
        context = self._context.copy()
        context.run(_enter, attempt)
        return context


def _enter(attempt: Attempt) -> None:
    exits.current_owner.set(attempt)
    decimal.setcontext(decimal.getcontext().copy())  # Unlike others, it is changed in place.
