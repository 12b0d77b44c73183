"""Requests that one handler makes at the same time take turns, if their holds do not fit together.

`ctx.spend` refuses a hold that does not fit beside its handler's other holds, which may enclose it.
A request, though, ends by itself. So a refused one asks again after each of its fellows settles.
The exception is a stream that nobody reads: its caller may be waiting for this very request.
"""

import asyncio
import threading
import time
from concurrent.futures import Future
from contextlib import suppress
from typing import Self
from weakref import WeakValueDictionary

from reins import BudgetExceededError, Context, Hold

_UNREAD_SECONDS = 2.0


class _Fellows:
    """The requests of one attempt."""

    def __init__(self) -> None:
        self.active: set[Turn] = set()
        """Those that have a hold, or are asking for one."""
        self.waiting: dict[Turn, Future[None]] = {}
        self.settlements = 0


_by_attempt = WeakValueDictionary[tuple[str, str, int], _Fellows]()
_lock = threading.RLock()  # The garbage collector may close a stream while it is held.


class Turn:
    """Entering and leaving it enters and leaves the hold."""

    def __init__(self, ctx: Context, hold: Hold) -> None:
        self._hold = hold
        self.unread_since: float | None = None
        self._settlements_seen = -1
        with _lock:
            self._fellows = _by_attempt.setdefault((ctx.run_id, ctx.key, ctx.attempt), _Fellows())

    def pause(self) -> None:
        """The reply is a stream, which gets no further until the caller reads."""
        self.unread_since = time.monotonic()

    def resume(self) -> None:
        self.unread_since = None

    def __enter__(self) -> Self:
        self._ask()
        try:
            while True:
                try:
                    self._hold.__enter__()
                    break
                except BudgetExceededError as refusal:
                    if asyncio._get_running_loop():  # Waiting would block the fellows too.
                        raise
                    while news := self._news(refusal):
                        with suppress(TimeoutError):
                            news.result(_UNREAD_SECONDS)
        except BaseException:
            self._leave(has_settled=False)
            raise
        self._stop_waiting()
        return self

    def __exit__(self, *exception: object) -> None:
        try:
            self._hold.__exit__(*exception)
        finally:
            self._leave(has_settled=True)

    async def __aenter__(self) -> Self:
        self._ask()
        try:
            while True:
                try:
                    await self._hold.__aenter__()
                    break
                except BudgetExceededError as refusal:
                    while news := self._news(refusal):
                        await asyncio.wait([asyncio.wrap_future(news)], timeout=_UNREAD_SECONDS)
        except BaseException:
            self._leave(has_settled=False)
            raise
        self._stop_waiting()
        return self

    async def __aexit__(self, *exception: object) -> None:
        try:
            await self._hold.__aexit__(*exception)
        finally:
            self._leave(has_settled=True)

    def _ask(self) -> None:
        with _lock:
            self._fellows.active.add(self)
            self._settlements_seen = self._fellows.settlements

    def _news(self, refusal: BudgetExceededError) -> Future[None] | None:
        """What to wait for, or None to ask again. It raises the refusal once that is final."""
        with _lock:
            fellows = self._fellows
            fellows.active.discard(self)
            fellows.waiting[self] = news = Future[None]()
            if next(iter(fellows.waiting)) is not self:
                return news
            if self._settlements_seen != fellows.settlements:
                self._ask()
                return None
            long_ago = time.monotonic() - _UNREAD_SECONDS
            pauses = [each.unread_since for each in list(fellows.active)]
            if any(since is None or since > long_ago for since in pauses):
                return news
        raise refusal

    def _leave(self, *, has_settled: bool) -> None:
        with _lock:
            self._fellows.active.discard(self)
            self._fellows.settlements += has_settled
            self._stop_waiting()

    def _stop_waiting(self) -> None:
        """Only the first in line is woken, so a settlement costs the same however many wait."""
        with _lock:
            waiting = self._fellows.waiting
            waiting.pop(self, None)
            if (news := next(iter(waiting.values()), None)) and not news.done():
                news.set_result(None)
