"""What the routes of one site share."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated
from urllib.parse import quote

from fastapi import Depends, Request

from ...application.reins import Reins, runtime_of
from ...infrastructure.statistics import figures
from .access import Access
from .cached_figures import CachedFigure
from .log_feed import LogFeed
from .sign_outs import SignOuts


class SiteState:
    def __init__(self, app: Reins, access: Access) -> None:
        self.app = app
        self.runtime = runtime = runtime_of(app)
        self.access = access
        self.sign_outs = SignOuts(runtime)
        self.totals = CachedFigure(lambda: figures.totals(runtime.database))
        self.unfinished = CachedFigure(lambda: figures.unfinished(runtime.database))
        self.queues = CachedFigure(lambda: figures.queues(runtime.database))
        self._is_closing = False
        self._streams: set[asyncio.Task[None]] = set()
        self._feed: tuple[asyncio.AbstractEventLoop, LogFeed] | None = None

    def close(self) -> None:
        """End the streams, since they would keep the server from stopping."""
        self._is_closing = True
        for task in self._streams:
            task.cancel()

    @contextmanager
    def cancelling_on_close(self, task: asyncio.Task[None]) -> Iterator[None]:
        self._streams.add(task)
        if self._is_closing:
            task.cancel()
        try:
            yield
        finally:
            self._streams.remove(task)

    @property
    def log_feed(self) -> LogFeed:
        """A test client may give each request an event loop of its own."""
        loop, found = asyncio.get_running_loop(), self._feed
        if found is None or found[0] is not loop:
            found = self._feed = loop, LogFeed(self.runtime)
        return found[1]


def state_of(request: Request) -> SiteState:
    state: SiteState = request.app.state.shared
    return state


def prefix_of(request: Request) -> str:
    """Where the site is mounted, as a link or a header must spell it."""
    return quote(_root_of(request), safe="/:@!$&'()*+,=")


def path_of(request: Request) -> str:
    """The path within the site."""
    return str(request.scope["path"]).removeprefix(_root_of(request))


def _root_of(request: Request) -> str:
    return str(request.scope.get("root_path", "")).rstrip("/")


# These are coroutines because FastAPI would give a plain function a thread.
async def _state(request: Request) -> SiteState:
    return state_of(request)


async def _app(request: Request) -> Reins:
    return state_of(request).app


Site = Annotated[SiteState, Depends(_state)]
App = Annotated[Reins, Depends(_app)]
