"""Keeping several worker processes alive, so that handlers can use every core."""

import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable
from multiprocessing import resource_tracker
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess

from ..infrastructure.logger import logger
from .worker import Worker

_QUICKEST_RESTART_SECONDS = 0.1
_SLOWEST_RESTART_SECONDS = 30.0
_LOOK_SECONDS = 0.1
_THE_OTHER: dict[int, int] = {signal.SIGTERM: signal.SIGINT, signal.SIGINT: signal.SIGTERM}


class SupervisedWorker(Worker):
    """systemd, for one, signals every process of a service, so one signal can come here twice.

    The supervisor therefore passes its first signal on as it is, and any later one as the other.
    """

    def _ends_the_drain(self, received: list[int]) -> bool:
        return len(set(received)) > 1


def supervise(work: Callable[[], None], count: int) -> None:
    """Run `work`, which must pickle, in so many processes. Signals to stop are passed on."""
    posts = [_Post(work) for _ in range(count)]
    received: list[int] = []
    for number in _THE_OTHER:
        signal.signal(number, lambda number, _: received.append(number))
    while not received:
        wait([process.sentinel for post in posts if (process := post.fill())], _LOOK_SECONDS)
    passed_on = 0
    while alive := [post.process for post in posts if post.process and post.process.is_alive()]:
        if passed_on < len(received):
            for pid in filter(None, [process.pid for process in alive]):
                os.kill(pid, _THE_OTHER[received[0]] if passed_on else received[0])
            passed_on += 1
        wait([process.sentinel for process in alive], _LOOK_SECONDS)


class _Post:
    """The place of one process. One that keeps dying young is replaced ever more slowly."""

    def __init__(self, work: Callable[[], None]) -> None:
        self.process: BaseProcess | None = None
        self._work = work
        self._starts_at = self._pause = 0.0

    def fill(self) -> BaseProcess | None:
        now = time.monotonic()
        if self.process and not self.process.is_alive():
            was_young = now < self._starts_at + _SLOWEST_RESTART_SECONDS
            pause = max(2 * self._pause * was_young, _QUICKEST_RESTART_SECONDS)
            self._pause = min(pause, _SLOWEST_RESTART_SECONDS)
            message = "Process %d ended with status %d. Another starts in %g s."
            logger.warning(message, self.process.pid, self.process.exitcode, self._pause)
            self.process, self._starts_at = None, now + self._pause
        if not self.process and now >= self._starts_at:
            self.process = _start(self._work)
        return self.process


def _start(work: Callable[[], None]) -> BaseProcess:
    # A fresh interpreter, since the app's own clients and threads may not survive a fork.
    process = multiprocessing.get_context("spawn").Process(target=_serve, args=[work])
    resource_tracker.ensure_running()  # Starting it would unblock the signal.
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])  # The process inherits this.
    try:
        process.start()
    finally:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
    return process


def _serve(work: Callable[[], None]) -> None:
    os.setpgrp()  # Or Ctrl-C would reach the processes that handlers have started.
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # While the app loads, it leaves no traceback.
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
    multiprocessing.set_start_method(None, force=True)  # The app's own processes need not spawn.
    threading.Thread(target=_stop_with_the_supervisor, daemon=True).start()
    work()


def _stop_with_the_supervisor() -> None:
    if supervisor := multiprocessing.parent_process():
        supervisor.join()
        os.kill(os.getpid(), signal.SIGTERM)
