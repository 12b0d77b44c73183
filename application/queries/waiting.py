"""Waiting for something in the database, in a thread or in a coroutine."""

import asyncio
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from typing import Generic, TypeVar

from ...domain import arguments
from ...domain.arguments import Duration

Awaited = TypeVar("Awaited")

_POLL_SECONDS = 1.0  # How late an answer can be when a wake-up is lost.


class Wait(ABC, Generic[Awaited]):
    def __init__(self, timeout: Duration | None) -> None:
        self.timeout = None if timeout is None else arguments.seconds(timeout, "timeout")
        self.is_known_to_be_early = False
        """The subscription may set this, and so save the first look."""
        self._began = time.monotonic()

    @abstractmethod
    def subscription(self, wake: Callable[[], object]) -> AbstractContextManager[None]: ...

    @abstractmethod
    def look(self) -> tuple[Awaited] | None:
        """What was awaited, or None if it is worth waiting on. Raises once the time is up."""

    def pause(self) -> float:
        if self.timeout is None:
            return _POLL_SECONDS
        return max(min(self._began + self.timeout - time.monotonic(), _POLL_SECONDS), 0)

    def in_thread(self) -> Awaited:
        changed = threading.Event()
        with self.subscription(changed.set):
            while (found := self._look_if_worth_it()) is None:
                changed.wait(self.pause())
                changed.clear()
        return found[0]

    async def in_coroutine(self) -> Awaited:
        changed, loop = asyncio.Event(), asyncio.get_running_loop()
        with self.subscription(lambda: loop.call_soon_threadsafe(changed.set)):
            while (found := await asyncio.to_thread(self._look_if_worth_it)) is None:
                with suppress(TimeoutError):
                    await asyncio.wait_for(changed.wait(), self.pause())
                changed.clear()
        return found[0]

    def _look_if_worth_it(self) -> tuple[Awaited] | None:
        is_early, self.is_known_to_be_early = self.is_known_to_be_early, False
        return None if is_early and self.pause() > 0 else self.look()
