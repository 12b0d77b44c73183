"""The faults. Each returns whether it struck, and may leave a cure to be given later."""

import random
import resource
import signal
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from support.proxy import Link, Proxy

from .crew import Crew
from .members import FORK_SIGNAL, LEASE_SECONDS

SILENCE_SECONDS = 2
"""The `connect_timeout` of the URLs, after which a stalled connection is given up."""

BAITS = (b"", b"", b"aside", b"single")
"""Commands with no key are rare, and the most easily doubled, so they are aimed at."""


class Cure(NamedTuple):
    at: float
    after_steps: int
    give: Callable[[], object]


class Faults:
    def __init__(self, crew: Crew, chance: random.Random) -> None:
        self._crew = crew
        self._chance = chance
        self._cures: list[Cure] = []

    def give_cures(self) -> bool:
        """Give those that are due, and say whether any are left."""
        for cure in [*self._cures]:
            if time.monotonic() >= cure.at and self._crew.ledger.steps >= cure.after_steps:
                self._cures.remove(cure)
                cure.give()
        return bool(self._cures)

    def kill(self, among: list) -> bool:
        if member := self._pick(self._crew.ready(among)):
            member.kill()
            member.start()
        return bool(member)

    def freeze(self, until_others_did_steps: int = 0) -> bool:
        """For up to two leases. One that is to stall nobody stays frozen till the rest get on."""
        crew = self._crew
        member = self._pick(crew.ready(crew.workers))
        if not member or any(each.is_frozen for each in crew.workers):
            return False

        def thaw() -> None:
            member.send(signal.SIGCONT)
            member.is_frozen = False

        member.send(signal.SIGSTOP)
        member.is_frozen = True
        self._later(self._chance.uniform(0.05, 2 * LEASE_SECONDS), thaw, until_others_did_steps)
        return True

    def fork(self) -> bool:
        if member := self._pick(self._crew.ready(self._crew.everyone)):
            member.send(FORK_SIGNAL)
        return bool(member)

    def skew_clock(self) -> bool:
        seconds = self._chance.choice([-1, 1]) * self._chance.choice([5, 3600, 400 * 86400])
        self._chance.choice(self._crew.everyone).orders.skew_seconds.value = seconds
        return True

    def fill_disk(self, database: Path) -> bool:
        """No process can write a file beyond some point of the write-ahead log."""
        unlimited = resource.RLIM_INFINITY
        pids = [member.process.pid for member in self._crew.everyone]

        def limit(size: int) -> None:
            for member in self._crew.everyone:
                if member.process.pid in pids and member.process.is_alive():
                    resource.prlimit(member.process.pid, resource.RLIMIT_FSIZE, (size, unlimited))

        limit(self._chance.randint(0, database.with_name(f"{database.name}-wal").stat().st_size))
        time.sleep(self._chance.uniform(0.1, 0.5))
        limit(unlimited)
        return True

    def cut(self, proxy: Proxy) -> bool:
        links = [*proxy.links]
        for link in self._chance.sample(links, self._chance.randint(0, len(links))) or links:
            link.cut()
        return bool(links)

    def stall(self, proxy: Proxy) -> bool:
        if link := self._pick([*proxy.links]):
            self._stall(link)
        return bool(link)

    def cut_after_commit(self, proxy: Proxy) -> bool:
        return self._after_commit(proxy, Link.cut)

    def stall_after_commit(self, proxy: Proxy) -> bool:
        return self._after_commit(proxy, self._stall)

    def _stall(self, link: Link) -> None:
        """A long stall outlasts its client's patience, and what it held back then arrives late."""
        link.stall()
        is_long = self._chance.random() < 0.3
        self._later(3 * SILENCE_SECONDS if is_long else self._chance.random(), link.resume)

    def _after_commit(self, proxy: Proxy, action: Callable[[Link], object]) -> bool:
        sprung, proxy.bait = threading.Event(), self._chance.choice(BAITS)
        proxy.traps.append(lambda link: (action(link), sprung.set()))
        sprung.wait(1)
        proxy.traps.clear()
        return sprung.is_set()

    def _later(self, seconds: float, give: Callable[[], object], steps: int = 0) -> None:
        self._cures.append(Cure(time.monotonic() + seconds, self._crew.ledger.steps + steps, give))

    def _pick(self, candidates: list):
        return self._chance.choice(candidates) if candidates else None
