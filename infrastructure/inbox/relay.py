"""Lending a task's connection to a call that runs in a thread, as those of `app.aio` do.

The task runs the statements itself. Once it is cancelled none can follow, and so none can land
after its transaction has been rolled back.
"""

import asyncio
import inspect
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from contextvars import ContextVar, copy_context
from queue import SimpleQueue
from typing import Any, TypeVar

Result = TypeVar("Result")
Statement = Callable[[], Any]

current: ContextVar["Relay | None"] = ContextVar("relay", default=None)


class Relay:
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._statements = asyncio.Queue[Statement | None]()
        self._answers = SimpleQueue[list[Any] | None]()

    async def serve(self, call: Callable[[], Result]) -> Result:
        outcome = Future[Result]()

        def work() -> None:
            current.set(self)
            try:
                outcome.set_result(call())
            except BaseException as error:  # noqa: BLE001 (it is raised in the task)
                outcome.set_exception(error)
            self._send(None)

        # Not a pool's thread: all of those might be waiting for a key that this transaction holds.
        threading.Thread(target=copy_context().run, args=[work], daemon=True).start()
        try:
            while statement := await self._statements.get():
                rows = statement()
                self._answers.put(await rows if inspect.isawaitable(rows) else rows)
        finally:
            self._answers.put(None)
        return outcome.result()

    def run(self, statement: Statement) -> list[Any]:
        """Called from the thread."""
        self._send(statement)
        if (rows := self._answers.get()) is None:
            raise asyncio.CancelledError
        return rows

    def _send(self, statement: Statement | None) -> None:
        with suppress(RuntimeError):  # The task was cancelled, and its loop has closed since.
            self._loop.call_soon_threadsafe(self._statements.put_nowait, statement)
