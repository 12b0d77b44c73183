"""Keeping `sys.exit`, in a task or a callback that a handler started, to that handler's attempt.

asyncio lets `SystemExit` and `KeyboardInterrupt` end the whole loop, which may be the caller's own.
It has no hook for them, but every callback and every step of a task is scheduled through these
methods, with the context of whoever started it. Nobody else's callbacks are touched.
"""

import asyncio
from collections.abc import Callable
from contextvars import ContextVar
from functools import partial
from typing import Any, Protocol
from weakref import WeakSet


class Owner(Protocol):
    def exit_with(self, error: BaseException) -> None: ...


current_owner: ContextVar[Owner] = ContextVar("reins_attempt")

_CALLBACK_POSITIONS = {
    "call_soon": 0,
    "call_soon_threadsafe": 0,
    "call_at": 1,
    "call_later": 1,
    "add_reader": 1,
    "add_writer": 1,
}

_guarded_loops: WeakSet[asyncio.AbstractEventLoop] = WeakSet()


def guard(loop: asyncio.AbstractEventLoop) -> None:
    """For the rest of the loop's life, since a handler's tasks can outlive the worker."""
    if loop not in _guarded_loops:
        _guarded_loops.add(loop)
        for name, position in _CALLBACK_POSITIONS.items():
            setattr(loop, name, partial(_schedule, getattr(loop, name), position))


def _schedule(method: Callable[..., Any], at: int, /, *args: Any, **options: Any) -> Any:
    context = options.get("context")
    owner = current_owner.get(None) if context is None else context.get(current_owner)
    if owner is None or len(args) <= at:
        return method(*args, **options)
    return method(*args[:at], call, owner, *args[at:], **options)


def call(owner: Owner, callback: Callable[..., object], *args: object) -> None:
    try:
        callback(*args)
    except (SystemExit, KeyboardInterrupt) as error:
        owner.exit_with(error)
