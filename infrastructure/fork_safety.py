"""Telling the objects that hold locks, threads or connections about `fork()`."""

import os
import threading
from weakref import WeakSet


class ForkAware:
    def __init__(self) -> None:
        with _lock:
            _aware.add(self)

    def before_fork(self) -> None:
        pass

    def after_fork_in_parent(self) -> None:
        pass

    def after_fork_in_child(self) -> None:
        """Only the forking thread is left, and other threads may have been holding any lock."""


class Lock(ForkAware):
    """One that a child never finds held."""

    def __init__(self) -> None:
        self.after_fork_in_child()
        super().__init__()

    def after_fork_in_child(self) -> None:
        self._lock = threading.Lock()

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *exception: object) -> None:
        self._lock.release()


_lock = threading.RLock()
_aware: WeakSet[ForkAware] = WeakSet()


def _before() -> None:
    _lock.acquire()
    for aware in _aware:
        aware.before_fork()


def _in_parent() -> None:
    for aware in _aware:
        aware.after_fork_in_parent()
    _lock.release()


def _in_child() -> None:
    global _lock  # noqa: PLW0603
    _lock = threading.RLock()
    for aware in _aware:
        aware.after_fork_in_child()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before, after_in_parent=_in_parent, after_in_child=_in_child)
