"""`asyncio.wait_for` as each Python has it, so that a run goes on as it began.

Python 3.11 runs the awaitable in a task of its own, and later versions run it in the caller's. A
function with several tasks therefore asks for its steps in another order, and one step could be
given the result of another.
"""

import asyncio
import sys
from collections.abc import Awaitable, Callable
from functools import cache
from types import FunctionType
from typing import Any

from ...domain.run.progress import AsyncioVersion

NATIVE: AsyncioVersion = "3.12" if sys.version_info >= (3, 12) else "3.11"

_ORIGINAL = FunctionType(asyncio.tasks.wait_for.__code__, vars(asyncio.tasks))


async def _in_the_callers_task(awaitable: Awaitable[Any], seconds: float) -> Any:
    async with asyncio.timeout(seconds):
        return await awaitable


async def _in_its_own_task(awaitable: Awaitable[Any], seconds: float) -> Any:
    """Each callback and await here takes a turn of the loop, and recorded histories count them."""
    loop = asyncio.get_running_loop()
    alarm = loop.create_future()
    timer = loop.call_later(seconds, _waker(alarm))
    task = asyncio.ensure_future(awaitable)
    task.add_done_callback(wake := _waker(alarm))

    async def stop_task() -> None:
        task.remove_done_callback(wake)
        task.add_done_callback(_waker(stopped := loop.create_future()))
        task.cancel()
        await stopped

    try:
        try:
            await alarm
        except asyncio.CancelledError:
            if not task.done():
                await stop_task()
                raise
        if not task.done():
            await stop_task()
            if task.cancelled():
                raise TimeoutError
        return task.result()
    finally:
        timer.cancel()


def _waker(future: asyncio.Future[None]) -> Callable[..., None]:
    return lambda *_: None if future.done() else future.set_result(None)


BY_VERSION = {"3.11": _in_its_own_task, "3.12": _in_the_callers_task}


@cache
def install() -> None:
    """Make `asyncio.wait_for` defer to a workflow's loop. On any other loop it works as before.

    The function is changed in place, since modules have imported it by name.
    """
    target = asyncio.tasks.wait_for

    def choose(timeout: float | None) -> Any:
        own = getattr(asyncio.get_running_loop(), "reins_wait_for", None)
        return own if own and timeout is not None and timeout > 0 else _ORIGINAL

    async def wait_for(fut: Any, timeout: float | None, *, _choose: Any = choose) -> Any:
        return await _choose(timeout)(fut, timeout)

    target.__kwdefaults__ = wait_for.__kwdefaults__
    target.__code__ = wait_for.__code__
    vars(target)["__wrapped__"] = _ORIGINAL
