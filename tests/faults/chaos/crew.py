"""The worker and client processes, seen from outside."""

import multiprocessing
import os
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Self

import psutil

from . import members
from .ledger import Ledger

WORKERS = 3

# A fork of a process that has done the imports is ready within milliseconds.
CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload([members.__name__, "reins.infrastructure.postgres.database"])


class Member:
    def __init__(self, role: Callable[..., None], orders: members.Orders) -> None:
        self._role = role
        self.orders = orders
        self.is_frozen = False
        self.start()

    def start(self) -> None:
        self.process = CONTEXT.Process(target=members.live, args=(self._role, self.orders))
        self.process.start()

    def send(self, number: signal.Signals) -> None:
        if self.process.is_alive():
            os.kill(self.process.pid, number)

    def kill(self) -> None:
        with suppress(ProcessLookupError):  # It has no group yet, or the group has ended.
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.kill()
        self.process.join()


class Crew:
    def __init__(self, url: str, keys: list[str] | None, clients: int, bug: str | None) -> None:
        self.ledger = Ledger(CONTEXT)
        self._job_count = CONTEXT.RawValue("q", 2**62)

        def hire(role: Callable[..., None]) -> Member:
            numbers = CONTEXT.RawValue("d"), CONTEXT.RawValue("q"), self._job_count
            return Member(role, members.Orders(url, keys, self.ledger.pen, *numbers, bug))

        self._hire = hire
        self._rekeying: list[Member] = []
        self.workers = [hire(members.work) for _ in range(WORKERS)]
        self.clients = [hire(members.send if n else members.send_and_work) for n in range(clients)]
        self.readers = [hire(members.read)]
        self.everyone = self.workers + self.clients + self.readers

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        for member in self.everyone + self._rekeying:
            member.kill()
        self.ledger.close()

    def ready(self, among: list[Member]) -> list[Member]:
        """Those that have reached the database, and are not frozen."""
        pids = {pid for (pid,) in self.ledger.notes["ready"]}
        return [each for each in among if each.process.pid in pids and not each.is_frozen]

    def rekey(self) -> None:
        """Kill the rotation that is under way, if any, and start another."""
        for member in self._rekeying:
            member.kill()
        self._rekeying = [self._hire(members.rekey)]

    def is_rekeying(self) -> bool:
        return any(member.process.is_alive() for member in self._rekeying)

    def require_no_exit(self) -> None:
        """Nobody restarts a process that ends by itself: it was to recover on its own."""
        for member in self.everyone:
            status = member.process.exitcode
            if status or (status == 0 and member in self.workers):
                raise AssertionError(f"A process exited by itself, with the status {status}.")

    def print_stacks(self) -> None:
        """Of every thread, in forked children too."""
        for member in self.everyone:
            with suppress(ProcessLookupError):
                os.killpg(member.process.pid, members.STACKS_SIGNAL)
                time.sleep(0.2)

    def wind_down(self) -> None:
        """The clients start few more jobs, and exit once they have followed those up."""
        furthest = max(client.orders.next_job.value for client in self.clients)
        self._job_count.value = furthest + members.LAG_JOBS

    def has_forks(self) -> bool:
        return any(psutil.Process(worker.process.pid).children() for worker in self.workers)

    def has_sent_all(self) -> bool:
        return not any(client.process.is_alive() for client in self.clients)
