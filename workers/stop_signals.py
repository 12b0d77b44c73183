"""Handling the signals that stop a worker, in this process and not in those that it forks.

`multiprocessing` ends its children with SIGTERM, and would wait for ever for one that kept ours.
"""

import signal
import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from ..infrastructure.fork_safety import ForkAware


class _Replacement(NamedTuple):
    number: signal.Signals
    ours: Callable[[int, Any], object]
    earlier: Any

    def undo(self) -> None:
        if signal.getsignal(self.number) is self.ours:  # The program may have set its own since.
            signal.signal(self.number, self.earlier or signal.SIG_DFL)


class _Replacements(ForkAware):
    def __init__(self) -> None:
        self.stack: list[_Replacement] = []
        self._held_back: set[signal.Signals] = set()
        super().__init__()

    def before_fork(self) -> None:
        """A signal that reached the child before it had its own handlers back would be lost."""
        numbers = {replacement.number for replacement in self.stack}
        self._held_back = numbers - signal.pthread_sigmask(signal.SIG_BLOCK, numbers)

    def after_fork_in_parent(self) -> None:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, self._held_back)

    def after_fork_in_child(self) -> None:
        for replacement in reversed(self.stack):
            replacement.undo()
        self.after_fork_in_parent()


_replacements = _Replacements()


@contextmanager
def handling(
    numbers: Collection[signal.Signals], handler: Callable[[int, Any], object]
) -> Iterator[None]:
    """Only the main thread can handle signals, so on another this does nothing."""
    is_main = threading.current_thread() is threading.main_thread()
    made = [_Replacement(n, handler, signal.signal(n, handler)) for n in numbers if is_main]
    _replacements.stack += made
    try:
        yield
    finally:
        for replacement in made:
            replacement.undo()
            _replacements.stack.remove(replacement)
