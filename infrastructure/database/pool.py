"""Connections that are made on demand, and that are never used on both sides of a `fork()`.

psycopg's pool cannot promise that, and turns the reason why it cannot connect into a timeout.
"""

import threading
from collections.abc import Callable
from typing import Generic, Protocol, TypeVar

from ..fork_safety import ForkAware

_MAX_CONNECTIONS = 8


class Closable(Protocol):
    def close(self) -> None: ...


Connection = TypeVar("Connection", bound=Closable)
Result = TypeVar("Result")


class Pool(ForkAware, Generic[Connection]):
    def __init__(self, connect: Callable[[], Connection], *, close_before_fork: bool) -> None:
        self._connect = connect
        self._close_before_fork = close_before_fork
        self._inherited: list[Connection] = []
        self._reset()
        super().__init__()

    def use(self, action: Callable[[Connection], Result]) -> Result:
        """Lend a connection. After an error its state is unknown, so it is not lent again."""
        with self._lock:
            while self._lent == _MAX_CONNECTIONS or self._is_forking:
                self._returned.wait()
            self._lent += 1
            generation, connection = self._generation, self._idle.pop() if self._idle else None
        is_sound = False
        try:
            connection = connection or self._connect()
            result = action(connection)
            is_sound = True
            return result
        finally:
            with self._lock:
                if connection and is_sound and generation == self._generation:
                    self._idle.append(connection)
                elif connection:
                    connection.close()
                if self._lent == _MAX_CONNECTIONS or self._is_forking:
                    self._returned.notify_all()
                self._lent -= 1

    def close(self) -> None:
        """Close the idle connections now, and the others as they come back."""
        with self._lock:
            self._generation += 1
            while self._idle:
                self._idle.pop().close()

    def before_fork(self) -> None:
        # A SQLite connection that is open across a fork silently loses commits.
        if self._close_before_fork:
            with self._lock:
                self._is_forking = True
                self._returned.wait_for(lambda: not self._lent)
            self.close()

    def after_fork_in_parent(self) -> None:
        with self._lock:
            self._is_forking = False
            self._returned.notify_all()

    def after_fork_in_child(self) -> None:
        self._inherited += self._idle  # Closing one would end the parent's session.
        self._reset()

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._returned = threading.Condition(self._lock)
        self._idle: list[Connection] = []
        self._lent = self._generation = 0
        self._is_forking = False
