"""`functools.cached_property`, as it is from Python 3.12 on."""

import functools
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, TypeVar

Value = TypeVar("Value")


def cached_property(compute: Callable[[Any], Value]) -> functools.cached_property[Value]:
    """In 3.11 all instances share a lock, and a `fork()` while it is held hangs the child."""
    descriptor = functools.cached_property(compute)
    vars(descriptor)["lock"] = nullcontext()
    return descriptor
