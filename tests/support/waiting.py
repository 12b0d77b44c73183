"""Waiting for a condition, so that no test has to guess how long to sleep."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def eventually(
    condition: Callable[[], T], timeout: float = 15, *, interval: float = 0.01, message: str = ""
) -> T:
    """Return the condition's first true value, or fail once `timeout` seconds have passed."""
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() >= deadline:
            subject = message or "the condition"
            raise AssertionError(f"Waited {timeout:g} s for {subject}; it last gave {value!r}.")
        time.sleep(interval)
    return value
