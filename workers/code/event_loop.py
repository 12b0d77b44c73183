"""An event loop with no clock and no I/O, on which a function always takes the same path."""

import asyncio
import sys
import zlib
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import Context
from typing import Any, NoReturn

from ...domain import arguments
from ...domain.errors import NotDurableError
from ...domain.run.progress import AsyncioVersion
from ...infrastructure.logger import logger
from . import wait_for
from .requests import Requests

_MAX_CALLBACKS = 1_000_000
_MAX_CANCELLATIONS = 10_000
_OUTSIDE_WORLD = (
    "add_reader add_signal_handler add_writer call_soon_threadsafe connect_read_pipe "
    "connect_write_pipe create_connection create_datagram_endpoint create_server "
    "create_unix_connection create_unix_server getaddrinfo getnameinfo run_in_executor "
    "run_until_complete sock_accept sock_connect sock_recv sock_sendall subprocess_exec "
    "subprocess_shell"
)


class _Task(asyncio.Task[Any]):
    """`asyncio.wait` returns sets, whose order would otherwise follow addresses in memory."""

    def __init__(self, number: int, *args: Any, **options: Any) -> None:
        self._number = number
        super().__init__(*args, **options)
        self._log_destroy_pending = False

    def __hash__(self) -> int:
        return self._number


class _Future(asyncio.Future[Any]):
    number: int

    def __hash__(self) -> int:
        return self.number


class Loop(asyncio.AbstractEventLoop):
    def __init__(self, seed: str, requests: Requests, asyncio_version: AsyncioVersion) -> None:
        wait_for.install()
        self.asyncio_version = asyncio_version
        self.has_used_wait_for = False
        self.now = 0.0
        self.clock_readings = 0
        self.is_live = False
        """False while the function goes over what it has done before, or is being unwound."""
        self.run: Callable[[], Any] = lambda: None
        """Gives the function's `run`. It is a weak reference, or each run would leave a cycle."""
        self.tasks: dict[asyncio.Task[Any], None] = {}
        self._number = zlib.crc32(seed.encode())
        self._requests = requests
        self._ready: deque[asyncio.Handle] = deque()
        self._timers: dict[int, asyncio.Future[Any]] = {}

    def drain(self) -> None:
        """Run until every task waits."""
        outer, ready = asyncio._get_running_loop(), self._ready
        asyncio._set_running_loop(self)
        try:
            for _ in range(_MAX_CALLBACKS):
                if not ready:
                    return
                if not (handle := ready.popleft()).cancelled():
                    handle._run()  # noqa: SLF001 (every event loop does this)
        finally:
            asyncio._set_running_loop(outer)
        ready.clear()
        raise NotDurableError("The workflow spins without awaiting a step, a timer or a signal.")

    def unwind(self) -> None:
        """End every task. Each `finally` that awaits takes one more cancellation."""
        self.is_live = False
        for _ in range(_MAX_CANCELLATIONS):
            if not self.tasks:
                break
            for task in self.tasks:
                task.cancel()
            with suppress(NotDurableError, SystemExit, KeyboardInterrupt):
                self.drain()

    def reins_wait_for(self, awaitable: Awaitable[Any], seconds: float) -> Awaitable[Any]:
        """`asyncio.wait_for` comes here."""
        self.has_used_wait_for = True
        return wait_for.BY_VERSION[self.asyncio_version](awaitable, seconds)

    def call_soon(  # type: ignore[override]
        self, callback: Any, *args: Any, context: Context | None = None
    ) -> asyncio.Handle:
        self._ready.append(handle := asyncio.Handle(callback, args, self, context))
        return handle

    def call_later(  # type: ignore[override]
        self, delay: float, callback: Any, *args: Any, context: Context | None = None
    ) -> asyncio.TimerHandle:
        """`asyncio.sleep`, `wait_for` and `timeout` come here, and so get durable timers."""
        seconds = arguments.seconds(max(delay, 0), "A timer's duration")
        is_sleep = sys._getframe(1).f_code is asyncio.sleep.__code__
        timer = self._requests.sleep(seconds, self, is_timeout=not is_sleep)
        handle = asyncio.TimerHandle(self.now + delay, callback, args, self, context)
        self._timers[id(handle)] = timer

        def ring(_: object) -> None:
            if self._timers.pop(id(handle), None) and not timer.cancelled():
                self._ready.append(handle)

        timer.add_done_callback(ring)
        return handle

    def call_at(  # type: ignore[override]
        self, when: float, callback: Any, *args: Any, context: Context | None = None
    ) -> asyncio.TimerHandle:
        return self.call_later(round(when - self.now, 6), callback, *args, context=context)

    def _timer_handle_cancelled(self, handle: asyncio.TimerHandle) -> None:
        if timer := self._timers.pop(id(handle), None):
            timer.cancel()

    def create_future(self) -> asyncio.Future[Any]:
        future = _Future(loop=self)
        future.number = self._number = self._number + 1
        return future

    def create_task(self, coro: Any, **options: Any) -> asyncio.Task[Any]:
        if _is_inside_as_completed():
            coro.close()
            raise NotDurableError(
                "asyncio.as_completed starts coroutines in no fixed order. "
                "Give it tasks, made with asyncio.create_task."
            )
        self._number += 1
        task = _Task(self._number, coro, loop=self, **options)
        self.tasks[task] = None
        task.add_done_callback(self.tasks.pop)
        return task

    def time(self) -> float:
        self.clock_readings += 1
        return self.now

    def get_debug(self) -> bool:
        return False

    def get_task_factory(self) -> None:
        return None

    def is_running(self) -> bool:
        return True

    def is_closed(self) -> bool:
        return False

    def call_exception_handler(self, context: dict[str, Any]) -> None:
        # Every replay would repeat it, so it is no warning.
        logger.debug("In a workflow: %s", context["message"], exc_info=context.get("exception"))


def _is_inside_as_completed() -> bool:
    frame = sys._getframe(2)
    while frame.f_back and frame.f_globals is vars(asyncio.tasks):
        if frame.f_code.co_name == "as_completed":
            return True
        frame = frame.f_back
    return False


def _refusal(name: str) -> Callable[..., NoReturn]:
    def refuse(*args: object, **kwargs: object) -> NoReturn:
        raise NotDurableError(
            f"A workflow's function used the event loop's {name}, which is not durable. "
            "Do threads and I/O in a handler, and call it with run.step."
        )

    return refuse


for _name in _OUTSIDE_WORLD.split():
    setattr(Loop, _name, _refusal(_name))
