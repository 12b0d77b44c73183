"""The finished calls of agents that run inside a tool, kept in the checkpoint of the tool's step.

A tool's next attempt calls such an agent again, and the agent then gets these results at no cost.
A call is known by what it was given, since a tool need not make its calls in a fixed order.
"""

import hashlib
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import ContextVar
from typing import Any

from pydantic_core import to_json

from reins import Context, PayloadError

_KEY = "calls_of_agents"

Body = Callable[[], Awaitable[Any]]
"""One call of a model or a tool. Its result is plain data."""


class Journal:
    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx
        self._results: dict[str, Any] | None = None
        self._repeats = Counter[str]()

    async def call(self, name: str, given: object, body: Body) -> Any:
        text = to_json([name, given], bytes_mode="base64", fallback=repr)
        digest = hashlib.sha256(text).hexdigest()[:32]
        self._repeats[digest] += 1
        key, results = f"{digest}:{self._repeats[digest]}", self._earlier()
        if key not in results:
            results[key] = await body()
            with suppress(PayloadError):  # What no longer fits is called again, and no more.
                self._ctx.checkpoint({_KEY: results.copy()})
            await self._ctx.flush()
        return results[key]

    def _earlier(self) -> dict[str, Any]:
        if self._results is None:
            last = self._ctx.last_checkpoint
            self._results = last.get(_KEY, {}) if isinstance(last, dict) else {}
        return self._results


current_journal: ContextVar[Journal | None] = ContextVar("reins_journal", default=None)
"""Set while a tool runs as a step."""
