"""Decoding a large input, or encoding a large result. A process does one of those at a time.

That bounds the copies in memory, and keeps the work off the event loop.
"""

import asyncio
import contextvars
import ctypes
import threading
from collections.abc import Callable
from concurrent.futures import Future
from itertools import islice
from operator import length_hint
from typing import Any, TypeVar

from ...domain.values.scalars import SCALAR_TYPES
from .time_sharing import Turns

Result = TypeVar("Result")

LARGE_BYTES = 2**20

_BYTES_PER_MEMBER = 16
_MEMBERS_SAMPLED = 16
_DEPTH_SAMPLED = 4
_SEQUENCES = frozenset({list, tuple, set})

_turns = Turns()
# glibc keeps what each thread has freed, so memory would grow with the number of threads.
_return_freed_memory = getattr(ctypes.CDLL(None), "malloc_trim", lambda padding: 0)


def size_of(value: object) -> int:
    """A guess from a sample of its members, so it is quick at any size."""
    try:
        return _estimate(value, _DEPTH_SAMPLED)
    except Exception:  # noqa: BLE001 (whoever reads all of it will say what is wrong)
        return 0


def seems_large(value: object) -> bool:
    return size_of(value) >= LARGE_BYTES


def in_turn(work: Callable[[object], Result], argument: object) -> Result:
    with _turns.turn():
        _return_freed_memory(0)
        return work(argument)


async def off_the_loop(work: Callable[[object], Result], argument: object) -> Result:
    """`work` raises nothing. It is seen through even if the caller is cancelled meanwhile."""
    context, future = contextvars.copy_context(), Future[Result]()
    # Not in the loop's executor, where the waiting ones would take every thread.
    threading.Thread(
        target=lambda: future.set_result(context.run(in_turn, work, argument)),
        name="reins-large-value",
        daemon=True,
    ).start()
    done = asyncio.wrap_future(future)
    try:
        return await asyncio.shield(done)
    except asyncio.CancelledError:
        return await done


def _estimate(value: Any, depth: int) -> int:
    kind = type(value)
    if kind is str or kind is bytes:
        return len(value)
    if kind in SCALAR_TYPES or not depth:
        return 0
    if kind not in _SEQUENCES:
        value = dict.values(value if isinstance(value, dict) else getattr(value, "__dict__", {}))
    count, members = len(value), [*islice(value, _MEMBERS_SAMPLED)]
    if SCALAR_TYPES.issuperset(map(type, members)):
        sample = sum(map(length_hint, members))
    else:
        sample = sum([_estimate(member, depth - 1) for member in members])
    return count * _BYTES_PER_MEMBER + sample * max(count // _MEMBERS_SAMPLED, 1)
