"""What Reins takes from the standard library that a seed must decide: time, chance and threads."""

import concurrent.futures
import queue
import random
import secrets
import sys
import threading
import time
from collections import deque
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import cache, partial
from types import SimpleNamespace

START = datetime(2031, 3, 31, 23, 59, 58, tzinfo=UTC).timestamp()
"""Just before a schedule's tick, and the end of a budget's period."""

_LAYERS = ("reins.infrastructure", "reins.application", "reins.workers")
_REPLACED = (time, secrets, threading, queue.SimpleQueue, concurrent.futures.Future)


class _Waitable:
    def __init__(self, scheduler):
        self._scheduler = scheduler
        self._waiting = []

    def _wait_for(self, is_ready, timeout=None):
        scheduler = self._scheduler
        until = None if timeout is None else scheduler.now + timeout
        while not is_ready() and (until is None or scheduler.now < until):
            self._waiting.append(fiber := scheduler.current)
            scheduler.sleep(None if until is None else max(until - scheduler.now, 1e-9))
            self._waiting.remove(fiber)
        return is_ready()

    def _notify(self):
        for fiber in self._waiting:
            if not fiber.dead:
                self._scheduler.wake(fiber)


class Event(_Waitable):
    _is_set = False

    def is_set(self):
        return self._is_set

    def set(self):
        self._is_set = True
        self._notify()

    def clear(self):
        self._is_set = False

    def wait(self, timeout=None):
        return self._wait_for(self.is_set, timeout)


class Lock(_Waitable):
    _is_held = False

    def acquire(self, blocking=True):
        if self._is_held and not self._wait_for(lambda: not self._is_held, None if blocking else 0):
            return False
        self._is_held = True
        return True

    def locked(self):
        return self._is_held

    def release(self, *exception):
        self._is_held = False
        self._notify()

    __enter__, __exit__ = acquire, release


class Thread(Event):
    def __init__(self, scheduler, group=None, target=None, name=None, args=(), *, daemon=None):
        super().__init__(scheduler)
        self._work = partial(target, *args)

    def start(self):
        self._scheduler.spawn(lambda: (self._work(), self.set()))

    join = Event.wait


class SimpleQueue(_Waitable):
    def __init__(self, scheduler):
        super().__init__(scheduler)
        self._items = deque()

    def put(self, item):
        self._items.append(item)
        self._notify()

    def get(self, timeout=None):
        if not self._wait_for(self.qsize, timeout):
            raise queue.Empty
        return self._items.popleft()

    def qsize(self):
        return len(self._items)

    def empty(self):
        return not self._items


class Future(concurrent.futures.Future):
    def __init__(self, scheduler):
        super().__init__()
        self._is_done = is_done = Event(scheduler)
        self.add_done_callback(lambda _: is_done.set())

    def result(self, timeout=None):
        self._is_done.wait(timeout)
        return super().result(0)


@contextmanager
def standing_in(scheduler, chance):
    blocking = {kind.__name__: partial(kind, scheduler) for kind in (Event, Lock, Thread)}
    stand_ins = {
        time: SimpleNamespace(
            time=lambda: START + scheduler.read_clock(),
            monotonic=lambda: 1000 + scheduler.read_clock(),
            sleep=scheduler.sleep,
            process_time=lambda: 0.0,
            thread_time=lambda: 0.0,
        ),
        secrets: SimpleNamespace(
            randbits=chance.getrandbits, token_hex=lambda size: chance.randbytes(size).hex()
        ),
        threading: SimpleNamespace(**vars(threading) | blocking),
        queue.SimpleQueue: partial(SimpleQueue, scheduler),
        concurrent.futures.Future: partial(Future, scheduler),
    }
    for module, name, real in _uses():
        setattr(module, name, stand_ins[real])
    unseeded = random.getstate()
    random.seed(chance.random())
    try:
        yield
    finally:
        random.setstate(unseeded)
        for module, name, real in _uses():
            setattr(module, name, real)


@cache
def _uses():
    return [
        (module, name, value)
        for module in [*sys.modules.values()]
        if getattr(module, "__name__", "").startswith(_LAYERS)
        for name, value in vars(module).items()
        if any(value is real for real in _REPLACED)
    ]
