"""The real SQLite store, at the far end of a line on which anything can happen."""

import copy
from collections import Counter
from functools import partial

from reins import DatabaseUnavailableError
from reins.application.reins import runtime_of
from reins.infrastructure.database.wakeups import Wakeups
from reins.infrastructure.sqlite.database import SQLiteDatabase

RATES = {
    "crash before a commit": 0.02,
    "crash after a commit": 0.02,
    "freeze before a commit": 0.02,
    "freeze after a commit": 0.02,
    "lost commit": 0.04,
    "lost answer": 0.08,
    "commit that lands late": 0.04,
    "outage after a commit": 0.015,
    "outage before a read": 0.02,
    "crash after a claim": 0.04,
    "crash in a handler": 0.05,
    "shutdown": 0.04,
    "slow round trip": 0.04,
    "freeze in a handler": 0.08,
    "hung handler": 0.25,
    "dropped wake-up": 0.3,
    "duplicated wake-up": 0.3,
}


class Faults:
    """Each seed has its own mix, since one kind of fault can hide another."""

    def __init__(self, chance):
        self._chance = chance
        self._rates = {name: rate * chance.choice((0, 1, 1, 2)) for name, rate in RATES.items()}
        self.counts = Counter()

    def strikes(self, name):
        if not self._rates or self._chance.random() >= self._rates[name]:
            return False
        self.counts[name] += 1
        return True

    def cease(self):
        self._rates = {}


class PlainDatabase(SQLiteDatabase):
    """It takes no time and never fails, so whoever uses it sees one moment."""

    def __init__(self, disk):
        super().__init__(disk.path, (), may_create=False)
        self._connection, self._is_ready = disk.connection, True

    def _use(self, action):
        return action(self._connection)

    def _listen(self, channel, stop):
        pass


class FaultyDatabase(PlainDatabase):
    def __init__(self, world, process):
        super().__init__(world.disk)
        self.wakeups = _FaultyWakeups(self._listen, world)
        self._world = world
        self._process = process
        self._strikes = world.faults.strikes
        self._down_until = 0.0

    def commit(self, batch, now):
        world = self._world
        self._misfortune("before a commit")
        self._travel()
        if self._strikes("lost commit"):
            raise DatabaseUnavailableError("The connection was lost.")
        if self._strikes("commit that lands late"):
            sent, delay = copy.deepcopy(batch), world.chance.choice((0.001, 0.01, 0.3))
            world.later(lambda: world.commit(sent, now), delay)
            raise DatabaseUnavailableError("The connection was lost.")
        objections = world.commit(batch, now)
        self._misfortune("after a commit")
        if self._strikes("outage after a commit"):
            self._down_until = world.scheduler.now + world.chance.uniform(0, 2 * world.lease)
        self._travel()
        if self._strikes("lost answer"):
            raise DatabaseUnavailableError("The connection was lost.")
        return objections

    def append_chunks(self, writes):
        world = self._world
        append = partial(runtime_of(world.app).database.append_chunks, writes)
        self._misfortune("before a commit")
        self._travel()
        if self._strikes("commit that lands late"):
            world.later(append, world.chance.choice((0.001, 0.01, 0.3)))
            raise DatabaseUnavailableError("The connection was lost.")
        refused = append()
        self._travel()
        if self._strikes("lost answer"):
            raise DatabaseUnavailableError("The connection was lost.")
        return refused

    def claim(self, wanted, now, until):
        self._travel()
        claim = self._world.claim(wanted, now, until)
        if claim.taken and self._strikes("crash after a claim"):
            self._world.crash(self._process)
        return claim

    def maintain(self, *args):
        is_done = super().maintain(*args)
        if self._strikes("lost answer"):
            raise DatabaseUnavailableError("The connection was lost.")
        return is_done

    def _query(self, text, parameters):
        if self._strikes("outage before a read"):
            self._down_until = self._world.scheduler.now + self._world.chance.uniform(0, 0.05)
        return super()._query(text, parameters)

    def _use(self, action):
        self._travel()
        return super()._use(action)

    def _travel(self):
        world = self._world
        longest = 0.2 if self._strikes("slow round trip") else 0.004
        world.scheduler.sleep(longest * world.chance.random())
        if world.scheduler.now < self._down_until:
            raise DatabaseUnavailableError("The database cannot be reached.")

    def _misfortune(self, when):
        if self._strikes(f"crash {when}"):
            self._world.crash(self._process)
        if self._strikes(f"freeze {when}"):
            self._world.freeze(self._process)


class _FaultyWakeups(Wakeups):
    def __init__(self, listen, world):
        super().__init__(listen)
        self._world = world

    def offer(self, channel, text):
        world = self._world
        if self.is_wanted(channel) and not world.faults.strikes("dropped wake-up"):
            for longest in (0.005, 0.3)[: 1 + world.faults.strikes("duplicated wake-up")]:
                world.later(lambda: self.publish(channel, text), longest * world.chance.random())
