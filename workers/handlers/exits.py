"""Keeping `sys.exit`, in a task or a callback that a handler started, to that handler's attempt.

asyncio lets `SystemExit` and `KeyboardInterrupt` end the whole loop, which may be the caller's own.
It has no hook for them, but every callback and every step of a task is scheduled through these
methods, with the context of whoever started it. Nobody else's callbacks are touched.
"""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any, Protocol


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

_guards: dict[asyncio.AbstractEventLoop, tuple[set[object], ExitStack]] = {}


@contextmanager
def guarding(loop: asyncio.AbstractEventLoop) -> Iterator[None]:
    """On the loop's own thread. When the last of its workers has gone, the loop is as it was."""
    users, wrappers = _guards.setdefault(loop, (set(), ExitStack()))
    if not users:
        for name, position in _CALLBACK_POSITIONS.items():
            wrappers.enter_context(_wrapping(loop, name, position))
    users.add(user := object())
    try:
        yield
    finally:
        users.remove(user)
        if not users:
            del _guards[loop]
            wrappers.close()


@contextmanager
def _wrapping(loop: asyncio.AbstractEventLoop, name: str, position: int) -> Iterator[None]:
    attributes = vars(loop)
    earlier = attributes.get(name)
    ours = attributes[name] = partial(_schedule, getattr(loop, name), position)
    try:
        yield
    finally:
        if attributes.get(name) is ours:  # The program may have set its own since.
            if earlier:
                attributes[name] = earlier
            else:
                del attributes[name]


def _schedule(method: Callable[..., Any], at: int, /, *args: Any, **options: Any) -> Any:
    context = options.get("context")
    owner = current_owner.get(None) if context is None else context.get(current_owner)
    if owner is not None and len(args) > at:
        args = (*args[:at], Callback(owner, args[at]), *args[at + 1 :])
    handle = method(*args, **options)
    if stack := getattr(handle, "_source_traceback", None):
        del stack[-1]  # As asyncio's own layers do, so that its debug mode names the caller.
    return handle


class Callback:
    __slots__ = ("__wrapped__", "owner")

    def __init__(self, owner: Owner, callback: Callable[..., object]) -> None:
        self.owner = owner
        self.__wrapped__ = callback

    def __call__(self, *args: object) -> None:
        try:
            self.__wrapped__(*args)
        except (SystemExit, KeyboardInterrupt) as error:
            self.owner.exit_with(error)

    def __getattr__(self, name: str) -> Any:
        """asyncio names the callback, or its task, when it reports an error or a slow step."""
        return getattr(self.__wrapped__, name)

    def __repr__(self) -> str:
        return repr(self.__wrapped__)
