"""Noticing a workflow's function that calls a handler itself, and not through `run.step`.

`@app.step` leaves a function as it is, so only a profiler can see such a call. That slows what it
watches, so it watches a function's first turns, and after those a sample.
"""

import inspect
import sys
from collections import Counter
from collections.abc import Callable
from itertools import count
from types import FrameType
from typing import Any

from ...infrastructure.logger import logger

_FIRST_TURNS = 200
_SAMPLE_PERIOD = 101  # A prime, so that it does not keep in step with a function's own turns.
_MOST_EVENTS_PER_TURN = 20_000
_WARNING = (
    "Run %s of %r called the handler %r directly. No budget counts that call, and every replay "
    "makes it again. Call it with: await run.step(handler, ...)"
)


class DirectCalls:
    def __init__(self) -> None:
        self._handlers: dict[int, str] = {}
        """By the id of its code, which is far quicker to look up than the code."""
        self._turns = Counter[str]()
        self._reported: set[tuple[str, str]] = set()

    def add_handler(self, function: Callable[..., Any], name: str) -> None:
        written = inspect.unwrap(function)
        if inspect.isfunction(written) or inspect.ismethod(written):
            self._handlers.setdefault(id(written.__code__), name)

    def watch(self, turn: Callable[[], None], workflow: str, run_id: str) -> None:
        """Let the function take its turn. Each handler is reported once for each workflow."""
        self._turns[workflow] = number = self._turns[workflow] + 1
        if (number > _FIRST_TURNS and number % _SAMPLE_PERIOD) or sys.getprofile():
            turn()
            return
        handlers, called, events = self._handlers, set[str](), count()

        def note(frame: FrameType, event: str, argument: object) -> None:
            if event == "call" and id(frame.f_code) in handlers:
                called.add(handlers[id(frame.f_code)])
            if next(events) > _MOST_EVENTS_PER_TURN:
                sys.setprofile(None)

        sys.setprofile(note)
        try:
            turn()
        finally:
            sys.setprofile(None)
            for handler in sorted(called):
                if (workflow, handler) not in self._reported:
                    self._reported.add((workflow, handler))
                    logger.warning(_WARNING, run_id, workflow, handler, extra={"run_id": run_id})
