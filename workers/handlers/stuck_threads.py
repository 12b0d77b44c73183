"""Seeing where another thread is stuck in the user's code, and getting it out."""

import ctypes
import sys
import traceback
from types import CodeType, FrameType
from typing import NamedTuple, Self

LOOK_SECONDS = 0.1
"""Blocking is timed by counting looks, so that a process that was frozen blames nobody."""
LOOKS_BEFORE_A_WARNING = 10

_LEAST_LIMIT_SECONDS = 5.0
_MOST_FRAMES_SHOWN = 20
_DEBUGGERS = frozenset({"bdb", "_pydevd_bundle"})
_NOT_THE_USERS = sys.stdlib_module_names | {"reins"}


def most_looks(lease_seconds: float) -> int:
    """Blocked code is waited for as long as a dead worker is."""
    return round(max(lease_seconds, _LEAST_LIMIT_SECONDS) / LOOK_SECONDS)


class Sighting(NamedTuple):
    entry: FrameType
    """The call through which the thread went into the user's code."""
    lines: list[tuple[FrameType, int]]

    @classmethod
    def of(cls, thread: int, entry: CodeType) -> Self | None:
        """None if it is not beneath `entry`, or stands at a breakpoint."""
        innermost = sys._current_frames().get(thread)  # noqa: SLF001 (it is documented)
        lines: list[tuple[FrameType, int]] = []
        for frame, line in traceback.walk_stack(innermost) if innermost else ():
            if frame.f_code is entry:
                return cls(frame, lines[::-1] or [(frame, line)])
            if _package_of(frame) in _DEBUGGERS:
                break
            lines.append((frame, line))
        return None

    @property
    def place(self) -> str:
        users = [each for each in self.lines if _package_of(each[0]) not in _NOT_THE_USERS]
        frame, line = (users or self.lines)[-1]
        return f"{frame.f_code.co_filename}:{line}, in {frame.f_code.co_name}"

    @property
    def stack(self) -> str:
        shown = iter(self.lines[-_MOST_FRAMES_SHOWN:])
        return "".join(traceback.StackSummary.extract(shown).format())


def interrupt(thread: int, error: type[BaseException]) -> None:
    """It is raised once the thread runs Python again: at once in a loop, but not within a sleep."""
    ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread), ctypes.py_object(error))


def _package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]
