"""What the routes of one site share."""

from typing import Annotated

from fastapi import Depends, Request

from ...application.app import Reins
from ...infrastructure import census
from .access import Access
from .recent import Recent


class Served:
    def __init__(self, app: Reins, access: Access) -> None:
        self.app = app
        self.access = access
        self.totals = Recent(lambda: census.totals(app._store.database))
        self.unfinished = Recent(lambda: census.unfinished(app._store.database))
        self.queues = Recent(lambda: census.queues(app._store.database))
        self.is_closing = False
        """Streams end when this is set, since they would keep the server from stopping."""


def served_by(request: Request) -> Served:
    served: Served = request.app.state.served
    return served


def prefix_of(request: Request) -> str:
    """Where the site is mounted."""
    return str(request.scope.get("root_path", "")).rstrip("/")


def path_of(request: Request) -> str:
    """The path within the site."""
    return str(request.scope["path"]).removeprefix(prefix_of(request))


# These are coroutines because FastAPI would give a plain function a thread.
async def _served(request: Request) -> Served:
    return served_by(request)


async def _app(request: Request) -> Reins:
    return served_by(request).app


Site = Annotated[Served, Depends(_served)]
App = Annotated[Reins, Depends(_app)]
